"""One module per command. Each has a function, or a Typer group, called `command`."""
