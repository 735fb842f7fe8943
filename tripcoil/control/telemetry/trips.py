"""Which of an outbox's commands are trips."""

from collections.abc import Iterator

from tripcoil.detectors.command import Action
from tripcoil.streams.events import is_echo
from tripcoil.streams.history import Issued
from tripcoil.streams.stage import Outbox


def own_commands(out: Outbox) -> Iterator[Issued]:
    """Those that were put in force, each once. History also holds what a check only foresaw."""
    if out.commands:
        for entry in out.history:
            if isinstance(entry, Issued) and not is_echo(entry.command, entry.step):
                yield entry


def trips(out: Outbox) -> Iterator[Issued]:
    """A trip is a rule's command; a release or an operator's override is none."""
    for issued in own_commands(out):
        if issued.command.action is not Action.RELEASE and not issued.command.is_override:
            yield issued
