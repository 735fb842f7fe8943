"""What all routes share: tokens, JSON in and out, errors, and the guard against other sites' pages."""

import functools
import ipaddress
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tripcoil.collector.errors import Malformed, Overloaded, TooSlow, Unauthorized, Unavailable
from tripcoil.control.access import ApiToken, Forbidden, Role
from tripcoil.control.limiter import RequestLimiter
from tripcoil.control.service import ControlService

T = TypeVar("T")
Route = Callable[[web.Request, ControlService, ApiToken], Awaitable[Any]]
CONTROL = web.AppKey("control", ControlService)
LIMITER = web.AppKey("limiter", RequestLimiter)
MAX_BODY = 16 * 1024 * 1024
PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class NotFound(Exception):
    pass


class Conflict(Exception):
    """Something else was decided first."""


_STATUS = {
    Malformed: 400,
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    TooSlow: 408,
    Conflict: 409,
    Overloaded: 429,
    Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class Routes(list[web.RouteDef]):
    """Each route names the role that it needs. What it returns is sent as JSON, unless it is a response already."""

    def get(self, path: str, role: Role) -> Callable[[Route], Route]:
        return functools.partial(self._add, "GET", path, role)

    def post(self, path: str, role: Role) -> Callable[[Route], Route]:
        return functools.partial(self._add, "POST", path, role)

    def _add(self, method: str, path: str, role: Role, route: Route) -> Route:
        async def handle(request: web.Request) -> web.StreamResponse:
            control = request.app[CONTROL]
            answer = await route(request, control, control.access.check(bearer(request), role))
            return answer if isinstance(answer, web.StreamResponse) else reply(answer)

        self.append(web.route(method, path, handle))
        return route


def bearer(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def reply(value: object, status: int = 200) -> web.Response:
    headers = PRIVATE | _HEADERS.get(status, {})
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json", headers=headers
    )


async def body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.app[LIMITER].read(request), type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Malformed(str(error)) from None
    except RecursionError:
        raise Malformed("the JSON is nested too deeply") from None


def number(request: web.Request, name: str, default: float, most: float) -> float:
    """A query parameter, cut down to `most`."""
    try:
        value = float(request.query.get(name) or default)
    except ValueError:
        value = math.nan
    if not value >= 0:
        raise Malformed(f"`{name}` must be a number that is not negative")
    return min(value, most)


def page(request: web.Request) -> tuple[int, int]:
    """The `limit` and `offset` of a list."""
    return int(number(request, "limit", 100, 1000)), int(number(request, "offset", 0, 1e12))


def listed(request: web.Request, name: str, read: Callable[[int, int], list[Any]]) -> dict[str, Any]:
    """One page of a list, and whether there is more. `read` takes a limit and an offset."""
    limit, offset = page(request)
    rows = read(limit + 1, offset)
    return {name: rows[:limit], "more": len(rows) > limit}


def choice(request: web.Request, name: str, choices: Sequence[str]) -> str:
    """A query parameter; the first choice is its default."""
    if (value := request.query.get(name) or choices[0]) not in choices:
        raise Malformed(f"`{name}` must be one of {', '.join(choices)}")
    return value


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def checking_origin(on_loopback: bool, allowed_hosts: frozenset[str]) -> Middleware:
    """On loopback agents need no token, so a web page must not reach the port: not directly, nor by DNS rebinding."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            host, origin = _host_name(f"//{request.host}"), request.headers.get("Origin")
            if on_loopback and not is_loopback(host) and host not in allowed_hosts:
                raise Forbidden("unknown Host header; behind a proxy, name it with --allow-host")
            if origin and origin.partition("://")[2] != request.host and _host_name(origin) not in allowed_hosts:
                raise Forbidden("requests from other sites are refused")
            if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and request.path != "/":
                raise Forbidden("requests from other sites are refused")  # an image or a script sends no Origin
            return await handler(request)
        except tuple(_STATUS) as error:
            return reply({"error": str(error)}, next(code for kind, code in _STATUS.items() if isinstance(error, kind)))
        except web.HTTPClientError as error:
            return reply({"error": error.text}, error.status)

    return check


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
