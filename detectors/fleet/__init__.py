"""What no single session can know: daily spend across sessions, and the health of shared services."""
