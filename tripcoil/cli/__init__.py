"""The command line. Of the modules in `commands`, only the one that was asked for is imported."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"]:  # it runs around every tool call, and has no time to import typer
        from tripcoil import hook

        sys.exit(hook.main(sys.argv[2:]))

    import gc

    # Each batch of spans makes thousands of objects that outlive the default of 700, and none is in a cycle.
    gc.set_threshold(50_000)

    from tripcoil.cli.app import app_for

    app_for(sys.argv[1:])()
