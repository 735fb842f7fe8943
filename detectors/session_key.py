"""Which session an id means, when different tenants, users or workflows use the same one.

The first to use an id keeps it as the session's name. Anyone who conflicts with that owner gets a session of their own,
named `ID~TENANT`, `ID~workflow:NAME` or `ID~user:NAME`. Whoever names no tenant, user or workflow conflicts with
nobody, and so belongs to the first. The server, its API and the Guard all decide by `conflict`.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import permutations
from typing import Literal, Protocol

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

MAX_NAME = 512
MAX_SESSION_NAME = 5 * MAX_NAME  # an id with every suffix

Label = Literal["tenant", "workflow", "user"]
LABELS: tuple[Label, ...] = ("tenant", "workflow", "user")

# Words such as `ticket`, `supportChat` or `ORDER`, between separators or before a last number. Hex digits are none.
_WORD = re.compile(
    r"(?<![A-Za-z0-9])(?![A-Fa-f]+(?![A-Za-z]))"
    r"(?:[A-Z]?[a-z]{3,14}(?:[A-Z][a-z]{2,14})*|[A-Z]{3,8})(?=[0-9]*(?![A-Za-z0-9]))"
)
_MIXED_CASE = re.compile(r"[A-Z]{2}[a-z]|[a-z][A-Z]{2}")  # as in base64, which spells words by chance
_HEX = re.compile(r"(?<![a-z0-9])(?=[0-9]*[a-f])[0-9a-f]{8,}(?![a-z0-9])")  # such as the start of a UUID
_NOT_ALPHANUMERIC = re.compile(r"[^A-Za-z0-9]")
_LATER_SUFFIXES = re.compile(r"~(?:workflow|user):.*", re.DOTALL)


def clean_name(value: object) -> str:
    """An id or a name as every part of tripcoil spells it. Long ones are cut, and stay distinct."""
    if type(value) is float and value.is_integer():
        value = int(value)
    text = "" if value is None else str(value).strip()
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # a lone surrogate cannot be sent or stored
    if len(text) <= MAX_NAME:
        return text
    return f"{text[: MAX_NAME - 17]}~{xxh3_64_hexdigest(text.encode())}"


class Labelled(Protocol):
    """A step, a session, a summary or a key."""

    @property
    def tenant(self) -> str: ...
    @property
    def user(self) -> str: ...
    @property
    def workflow(self) -> str: ...
    @property
    def service(self) -> str: ...


class SessionKey(Struct, omit_defaults=True, gc=False):
    """Who is asking, or who owns a session."""

    id: str
    tenant: str = ""
    user: str = ""
    workflow: str = ""
    service: str = ""  # OpenTelemetry's `service.name`, where it is known; it is also the default workflow
    workflows: dict[str, bool] = {}  # of an owner: others that have used its id, and whether they are part of it

    @classmethod
    def of(cls, id: str, labelled: Labelled) -> "SessionKey":
        workflows = dict(getattr(labelled, "workflows", ()))
        return cls(id, labelled.tenant, labelled.user, labelled.workflow, labelled.service, workflows)

    def names(self) -> tuple[str, ...]:
        """Every name that its session could have, whoever came first."""
        suffixes = [suffix(label, value) for label in LABELS if (value := getattr(self, label))]
        return tuple(self.id + "".join(some) for count in range(4) for some in permutations(suffixes, count))


def suffix(label: Label, value: str) -> str:
    return f"~{value}" if label == "tenant" else f"~{label}:{value}"


def set_apart_by(name: str, label: Literal["workflow", "user"]) -> bool:
    return suffix(label, "") in name


def conflict(owner: SessionKey, caller: Labelled, ignore: tuple[Label, ...] = ()) -> Label | None:
    """What keeps the caller out of the owner's session, if anything does."""
    if owner.tenant and caller.tenant and owner.tenant != caller.tenant and "tenant" not in ignore:
        return "tenant"
    if owner.workflow != caller.workflow and "workflow" not in ignore and _is_other_application(owner, caller):
        return "workflow"
    if owner.user and caller.user and owner.user != caller.user and "user" not in ignore:
        return "user"
    return None


def resolve(key: SessionKey, owner_of: Callable[[tuple[str, ...]], SessionKey | None]) -> tuple[str, ...]:
    """The parts of the name of the key's session: its id, and a suffix for each owner that it conflicts with."""
    parts: tuple[str, ...] = (key.id,)
    while (owner := owner_of(parts)) and (label := conflict(owner, key)):
        parts += (suffix(label, getattr(key, label)),)
    return parts


def plain_id(name: str, tenant: str, exists: Callable[[str], object]) -> str:
    """The application's own id for the session of this name."""
    return _LATER_SUFFIXES.sub("", without_tenant(name, tenant, exists))


def without_tenant(name: str, tenant: str, exists: Callable[[str], object]) -> str:
    """An id may itself end in `~TENANT`, and then no session has the part before that as its name."""
    first, found, rest = f"{name}~".rpartition(f"~{tenant}~")
    is_suffix = tenant and found and (not rest or _LATER_SUFFIXES.match(f"~{rest}")) and exists(first)
    return f"{first}~{rest}"[:-1] if is_suffix else name


@lru_cache(1024)
def is_random(id: str) -> bool:
    """Whether two applications would not both think of this id, as with a UUID but not `17` or `ticket-2027-17`."""
    rest = _NOT_ALPHANUMERIC.sub("", id if _MIXED_CASE.search(id) else _WORD.sub("", id))
    return bool(_HEX.search(id)) or (len(rest) >= (16 if rest.isdigit() else 12) and len(set(rest)) >= 5)


def _is_other_application(owner: SessionKey, caller: Labelled) -> bool:
    if not (owner.workflow and caller.workflow) or is_random(owner.id.partition("~")[0]):
        return False
    if (is_part := owner.workflows.get(caller.workflow)) is not None:
        return not is_part
    if owner.service and caller.service:
        return owner.service != caller.service
    # A workflow that is only a service's name may be the very application that the other side names outright.
    return owner.workflow != owner.service and caller.workflow != caller.service
