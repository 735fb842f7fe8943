"""The control port. Every role has one, for health and metrics; the control role adds the rest."""

from collections.abc import Callable

from aiohttp import web

from tripcoil.control import calls, console, operators, overrides, reports, sdk_routes, subscriptions
from tripcoil.control.limiter import RequestLimiter
from tripcoil.control.service import ControlService
from tripcoil.control.sessions import routes as sessions
from tripcoil.control.web import CONTROL, LIMITER, MAX_BODY, gatekeeper, reply


def build_app(
    ready: Callable[[], bool],
    control: ControlService | None,
    on_loopback: bool,
    allowed_hosts: frozenset[str],
    setup: console.Setup | None = None,
) -> web.Application:
    async def healthz(request: web.Request) -> web.Response:
        return reply({"status": "ok"})

    async def readyz(request: web.Request) -> web.Response:
        return reply({"status": "ready"}) if ready() else reply({"status": "not ready"}, 503)

    app = web.Application(client_max_size=MAX_BODY, middlewares=[gatekeeper(on_loopback, allowed_hosts)])
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])
    if control:
        app[CONTROL], app[LIMITER] = control, RequestLimiter()
        for module in (subscriptions, calls, sdk_routes, operators, overrides, sessions, reports):
            app.add_routes(module.routes)
        app.add_routes(console.routes(setup or console.Setup()))
    return app
