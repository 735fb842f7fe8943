"""GET /v1/doctor, on every process with the collector role: what the traces that it receives lack."""

from aiohttp import web

from tripcoil.collector.doctor import diagnose
from tripcoil.collector.survey import Survey
from tripcoil.control.access import Access
from tripcoil.control.web import bearer, reply
from tripcoil.detectors.policy import Rulebook


def route(survey: Survey, book: Rulebook, access: Access) -> web.RouteDef:
    async def doctor(request: web.Request) -> web.Response:
        access.check(bearer(request), "viewer")
        return reply(diagnose(survey, book.policy))

    return web.get("/v1/doctor", doctor)
