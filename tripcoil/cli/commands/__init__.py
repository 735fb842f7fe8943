"""One module per command. Each has a function, or a Typer group, called `command`, and a line in `cli/app.py`."""
