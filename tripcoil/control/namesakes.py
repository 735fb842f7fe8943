"""What the server calls the sessions of tenants that use one id.

The first keeps the id, and the others are `ID~TENANT`. The book of writes goes by the first claim and remembers for a
month, while sessions go by the first span and expire sooner, so the two may differ on who was first. Agents and
operators see the sessions' names.
"""

from msgspec import structs

from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions import Claim, Decision, Override
from tripcoil.detectors.decisions.book import Book
from tripcoil.detectors.session.fences import are_strangers, given_id, name_for
from tripcoil.streams.view import View


def for_the_book(view: View, decision: Decision) -> Decision:
    match decision:
        case Claim(tenant=tenant, session=session) if tenant and not Book(view.shelf).holder_of(session):
            # Writes that are on record with no holder must stay their tenant's, and count toward its R4 limit.
            earlier = (write.claim.tenant for write in view.shelf.writes(session))
            return structs.replace(decision, holder=next(filter(None, earlier), decision.holder))
        case Override(session=str(session)) if "r4_actions" in decision.budgets:
            return structs.replace(decision, session=name_in_book(view, session))
    return decision


def from_the_book(view: View, command: Command) -> Command:
    if not (command.session and command.tenant):
        return command
    session = plain_id(view, command.session, command.tenant)
    holder = _tenant_of(view, session)
    return structs.replace(command, session=name_for(session, command.tenant, holder)) if holder else command


def name_in_book(view: View, name: str) -> str:
    tenant = _tenant_of(view, name)
    session = plain_id(view, name, tenant)
    holder = Book(view.shelf).holder_of(session)
    return name_for(session, tenant, holder) if holder else name


def plain_id(view: View, name: str, tenant: str) -> str:
    """The id that the tenant's agents use. It may itself end in `~TENANT`, and then nobody else holds the rest."""
    session = given_id(name, tenant)
    if session == name:
        return name
    first = view.archive.summary(session)
    is_held = (first and first.tenant != tenant) or are_strangers(tenant, Book(view.shelf).holder_of(session))
    return session if is_held else name


def _tenant_of(view: View, name: str) -> str:
    summary = view.archive.summary(name)
    return summary.tenant if summary else ""
