"""The control role: commands and rulings for agents; sessions, overrides and the console for operators."""
