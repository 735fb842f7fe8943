"""Runs a command in this process, which saves starting Python for each."""

from typer.testing import CliRunner

from tripcoil.cli.app import app_for


def cli(*arguments, **options):
    words = list(map(str, arguments))
    return CliRunner().invoke(app_for(words), words, catch_exceptions=False, **options)
