"""The command line. Each module in `commands` is one command, and only the one that was asked for is imported."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"]:  # it runs around every tool call, and has no time for the imports below
        from tripcoil import hook

        sys.exit(hook.main(sys.argv[2:]))

    import gc

    # Each batch of spans makes thousands of objects that outlive the default of 700, and none is in a cycle.
    gc.set_threshold(50_000)

    import pkgutil
    from importlib import import_module

    import typer

    from tripcoil.cli import commands

    names = [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]
    asked = [name for name in names if sys.argv[1:2] == [name]]
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="A monitor and circuit breaker for LLM agents.")(lambda: None)
    for name in asked or names:
        command = import_module(f"{commands.__name__}.{name.replace('-', '_')}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            # The options of a command that is being run are not ours.
            app.command(name, context_settings={"allow_interspersed_args": name != "run"})(command)
    app()
