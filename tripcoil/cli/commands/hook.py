"""tripcoil hook, as `tripcoil --help` lists it. The command itself starts in `tripcoil.cli.main`, without typer."""


def command() -> None:
    """Answer a hook event of Claude Code, Gemini CLI or Codex."""
