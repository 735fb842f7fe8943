"""Who may do what. Named tokens are kept as hashes in a file that is read again when it changes."""

import hashlib
import logging
import os
import secrets
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from tripcoil.collector.errors import Unauthorized
from tripcoil.collector.records import Batch
from tripcoil.detectors.session.routing import in_scope
from tripcoil.detectors.step import Kind, Step, TokenScope

Role = Literal["agent", "viewer", "approver", "admin"]
FORMAT = 1
OPERATOR_TOKEN_FILE = "operator-token"
TOKENS_FILE = "tokens.json"
_MAY_ACT_AS: dict[Role, tuple[Role, ...]] = {
    "agent": ("agent",),
    "viewer": ("viewer",),
    "approver": ("approver", "viewer"),
    "admin": ("admin", "approver", "viewer", "agent"),
}
log = logging.getLogger(__name__)


class Forbidden(Exception):
    """The token is good, but not for this."""


class AccessError(Exception):
    """The tokens cannot be set up."""


class ApiToken(Struct, omit_defaults=True):
    """A token's name and rights, without its secret."""

    name: str
    role: Role
    sha256: str = ""
    workflows: list[str] = []  # globs that confine an agent's token; none means all
    tenants: list[str] = []
    revoked: bool = False  # kept, so that revoking the last agent token does not open the port

    @property
    def confined(self) -> bool:
        return bool(self.workflows or self.tenants)

    @property
    def scope(self) -> TokenScope:
        return tuple(self.workflows), tuple(self.tenants)

    def allows(self, workflow: str, tenant: str) -> bool:
        return in_scope(self.scope, workflow, tenant)

    def sole_tenant(self) -> str:
        """The token's tenant, if it has exactly one. Spans that name no tenant belong to it."""
        return self.tenants[0] if len(self.tenants) == 1 and not set("*?[") & set(self.tenants[0]) else ""

    def filter_steps(self, steps: list[Step], batch: Batch) -> list[Step]:
        """The steps that this token may send. The spans of the others count as rejected."""
        if not self.confined:
            return steps
        scope, tenant, refused = self.scope, self.sole_tenant(), set()
        own = digest(repr(scope))[:12]  # prefixes link keys, so that a guessed trace id reaches no other token's run
        for step in steps:
            step.token_scope, step.link = scope, step.link and f"{own}:{step.link}"
            step.tenant = step.tenant or tenant
            if step.kind is Kind.LINK:  # a hint reaches no session
                step.name = step.name and f"{own}:{step.name}"
            elif not in_scope(scope, step.workflow, step.tenant):
                refused.add(step.span_id)
        for _ in refused:
            batch.reject("the token does not cover this span's workflow or tenant")
        return [step for step in steps if step.span_id not in refused]

    def require(self, role: Role) -> None:
        if role not in _MAY_ACT_AS[self.role]:
            raise Forbidden(f"this needs {role} rights, and the token has {self.role} rights")


class _Versioned(Struct):
    format: int = FORMAT


class TokenFile(_Versioned):
    tokens: list[ApiToken] = []

    @classmethod
    def read(cls, path: Path) -> "TokenFile":
        try:
            text = path.read_bytes() if path.exists() else b"{}"
            if (found := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
                raise AccessError(f"{path} has format {found}, and this tripcoil reads up to {FORMAT}: upgrade it")
            return msgspec.json.decode(text, type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise AccessError(f"cannot read {path}: {error}") from None

    def write(self, path: Path) -> None:
        write_secret(path, msgspec.json.format(msgspec.json.encode(self)))


class Access:
    def __init__(self, tokens_file: Path, operator_token: str | None, agent_token: str | None, public: bool) -> None:
        """`public` is whether agents reach this process on any address but loopback."""
        self._path = tokens_file
        self._public = public
        fixed = [(agent_token, ApiToken("agent", "agent")), (operator_token, ApiToken("operator", "admin"))]
        self._fixed = {digest(secret): token for secret, token in fixed if secret}
        self._problem = ""
        if agent_token and agent_token == operator_token:
            raise AccessError(
                "the agent token must differ from the operator token, or an agent could lift its own halt"
            )
        self._load()
        if public and not self._has_agent_token:
            raise AccessError(
                "listening on an address other than loopback needs an agent token: "
                "set TRIPCOIL_AGENT_TOKEN, or make one with `tripcoil token add`"
            )

    @property
    def agents_need_token(self) -> bool:
        return self._public or self._has_agent_token

    def reload(self) -> None:
        try:
            self._load()
            self._problem = ""
        except AccessError as error:
            if self._problem != str(error):
                log.error("keeping the tokens in force: %s", error)
            self._problem = str(error)

    def check(self, secret: str | None, role: Role) -> ApiToken:
        token = self._tokens.get(digest(secret)) if secret else None
        if role == "agent" and not self.agents_need_token:
            return ApiToken("anyone", "agent")
        if token is None or token.revoked:
            raise Unauthorized("the token is unknown or revoked" if secret else "send a token as Authorization: Bearer")
        token.require(role)
        return token

    def _load(self) -> None:
        self._tokens = {token.sha256: token for token in TokenFile.read(self._path).tokens} | self._fixed
        self._has_agent_token = any(token.role == "agent" for token in self._tokens.values())


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def new_token() -> str:
    return f"tc_{secrets.token_urlsafe(24)}"


def operator_token(data_dir: Path) -> str:
    path = data_dir / OPERATOR_TOKEN_FILE
    if given := os.environ.get("TRIPCOIL_OPERATOR_TOKEN"):
        return given
    if not path.exists():
        write_secret(path, f"{new_token()}\n".encode())
    return path.read_text().strip()


def write_secret(path: Path, content: bytes) -> None:
    """Writes the file atomically, readable only by its owner."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_bytes(content)
    draft.replace(path)
