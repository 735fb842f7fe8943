"""The control port. Every role has one, for health, metrics and the doctor; the control role adds the rest."""

from aiohttp import web
from aiohttp.typedefs import Handler

from tripcoil.control import (
    check_api,
    console,
    erasure,
    guard_steps,
    operators,
    overrides,
    reports,
    sdk_routes,
    subscriptions,
)
from tripcoil.control.limiter import RequestLimiter
from tripcoil.control.service import ControlService
from tripcoil.control.sessions import routes as sessions
from tripcoil.control.web import CONTROL, LIMITER, MAX_BODY, checking_origin


def build_app(
    control: ControlService | None, setup: console.ConsoleSettings, on_loopback: bool, allowed_hosts: frozenset[str]
) -> web.Application:
    app = web.Application(client_max_size=MAX_BODY, middlewares=[checking_origin(on_loopback, allowed_hosts)])
    if control:
        app[CONTROL], app[LIMITER], app[console.SETUP] = control, RequestLimiter(), setup
        app.middlewares.append(_refuse_when_damaged)
        for_agents = subscriptions, check_api, sdk_routes, guard_steps
        for module in (*for_agents, operators, overrides, erasure, sessions, reports, console):
            app.add_routes(module.routes)
    return app


@web.middleware
async def _refuse_when_damaged(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Once the database is damaged, even an answer from memory may be incomplete."""
    integrity = request.app[CONTROL].view.integrity
    if request.path.startswith(("/v1/", "/readyz")):
        integrity.check()
    with integrity.guarding():
        return await handler(request)
