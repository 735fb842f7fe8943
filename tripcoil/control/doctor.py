"""GET /v1/doctor: what the traces that this process receives lack."""

from aiohttp import web

from tripcoil.collector.doctor import diagnose
from tripcoil.collector.survey import Survey
from tripcoil.control.access import Access
from tripcoil.control.web import NotFound, bearer, reply
from tripcoil.detectors.policy import Rulebook


def route(survey: Survey | None, book: Rulebook, access: Access) -> web.RouteDef:
    async def doctor(request: web.Request) -> web.Response:
        access.check(bearer(request), "viewer")
        if survey is None:
            raise NotFound("this process receives no traces: ask the control port of one with the collector role")
        return reply(diagnose(survey, book.policy))

    return web.get("/v1/doctor", doctor)
