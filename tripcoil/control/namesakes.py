"""Claims go by the application's session id with its tenant and user, and operators by the server's name for it."""

from msgspec import structs

from tripcoil.detectors import session_key
from tripcoil.detectors.command import Command
from tripcoil.detectors.session.fences import name_for
from tripcoil.streams.view import View


def claimant_of(view: View, name: str) -> tuple[str, str, str]:
    """The id, tenant and user in the claims of the session with this name."""
    summary = view.archive.summary(name)
    return (plain_id(view, name, summary.tenant), summary.tenant, summary.user) if summary else (name, "", "")


def under_its_name(view: View, command: Command) -> Command:
    first = view.archive.summary(command.session) if command.session and command.tenant else None
    return (
        structs.replace(command, session=name_for(first.session, command.tenant or "", first.tenant))
        if first
        else command
    )


def plain_id(view: View, name: str, tenant: str) -> str:
    return session_key.plain_id(name, tenant, view.archive.summary)
