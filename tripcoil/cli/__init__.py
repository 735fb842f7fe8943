"""The command line. Each module in `commands` is one command, and only the one that was asked for is imported."""

import pkgutil
import sys
from importlib import import_module

from tripcoil.cli import commands


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    asked = [name for name in names if sys.argv[1:2] == [name]]

    import typer

    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="A monitor and circuit breaker for LLM agents.")(lambda: None)
    for name in asked or names:
        command = import_module(f"{commands.__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    app()
