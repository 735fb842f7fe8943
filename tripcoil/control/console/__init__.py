"""The web console. Its files hold no data: the pages ask the API, with a token that only their own script sends."""

import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from msgspec import Struct

from tripcoil.control.access import ApiToken
from tripcoil.control.operators import offered_approvals
from tripcoil.control.overrides import overrides_in_force
from tripcoil.control.service import ControlService
from tripcoil.control.web import NotFound, Routes
from tripcoil.detectors.breaker import Phase
from tripcoil.detectors.command import Scope
from tripcoil.detectors.decisions.overrides import KINDS, RAISABLE

STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.relative_to(STATIC).as_posix(): path for path in STATIC.rglob("*") if path.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_OVERRIDE_KINDS = {
    name: {field: getattr(kind, field) for field in ("verb", "targets", "needs", "instant", "role", "halts")}
    for name, kind in KINDS.items()
}


class ConsoleSettings(Struct):
    """What the console shows of how the server was started."""

    trace_url: str | None = None  # with {trace_id}, {span_id} or {session}
    otlp_http: str | None = None
    otlp_grpc: str | None = None

    def __post_init__(self) -> None:
        url = self.trace_url
        if url and not (url.startswith(("http://", "https://")) and ("{trace_id}" in url or "{session}" in url)):
            raise ValueError("a trace URL starts with http:// or https://, and holds {trace_id} or {session}")


def console_link(base_url: str, token: str | None = None, session: str | None = None) -> str:
    """A browser never sends the fragment, so the token reaches no server's or proxy's log."""
    query = urlencode({name: value for name, value in [("id", session), ("token", token)] if value})
    return f"{base_url.rstrip('/')}/" + (f"#/{'session' if session else ''}?{query}" if query else "")


SETUP = web.AppKey("setup", ConsoleSettings)


async def file(request: web.Request) -> web.FileResponse:
    if (path := _FILES.get(request.match_info.get("name", "index.html"))) is None:
        raise NotFound("no such file")
    return web.FileResponse(path, headers={"Content-Type": f"{_TYPES[path.suffix]}; charset=utf-8", **_HEADERS})


routes = Routes([web.get("/", file), web.get("/console/{name:.+}", file)])


@routes.get("/v1/status", "viewer")
async def status(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    now, view, policy = time.time(), control.view, control.policy.compiled.policy
    in_force = overrides_in_force(control)
    diagnoses = control.doctor.diagnoses() if control.doctor else []
    return {
        "now": now,
        "ready": control.host.ready(),
        "you": {"name": token.name, "role": token.role},
        "policy": {"version": policy.version, "mode": policy.mode, "problem": control.policy.problem},
        "setup": request.app[SETUP],
        "override_kinds": _OVERRIDE_KINDS,
        "raisable": RAISABLE,
        "agents_need_token": control.access.agents_need_token,
        "empty": view.history.is_empty(),
        "approvals": len(offered_approvals(control)),
        "open_breakers": sum(service.phase is not Phase.CLOSED for service in view.history.services(now)),
        "overrides": len(in_force),
        "blind_services": [each.service for each in diagnoses if any(found.is_blinding for found in each.findings)],
        "stop_all": next((command for command in in_force if command.scope is Scope.ALL), None),
    }


@routes.get("/v1/arrivals", "viewer")
async def arrivals(request: web.Request, control: ControlService, token: ApiToken) -> dict[str, Any]:
    """For the Connect page, beside what the doctor says of traces."""
    latest = sorted(control.view.history.sources().items(), key=lambda each: each[1])
    sources = {source if source in ("guard", "report") else "traces": at for source, at in latest}
    return {"sources": sources, "checked": bool(control.checked)}
