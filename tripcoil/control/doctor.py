"""GET /v1/doctor: what the traces that this process receives lack."""

import time

from aiohttp import web

from tripcoil.collector.doctor import diagnose
from tripcoil.collector.survey import FRESH, MAX_NAMES, Survey
from tripcoil.control.access import Access
from tripcoil.control.web import NotFound, bearer, reply
from tripcoil.detectors.policy import Rulebook
from tripcoil.streams.view import View


def route(survey: Survey | None, view: View | None, book: Rulebook, access: Access) -> web.RouteDef:
    async def doctor(request: web.Request) -> web.Response:
        access.check(bearer(request), "viewer")
        if survey is None:
            raise NotFound("this process receives no traces: ask the control port of one with the collector role")
        recent = view.history.set_apart(time.time() - FRESH, MAX_NAMES) if view else []
        return reply(diagnose(survey, book.policy, (summary.key for summary in recent)))

    return web.get("/v1/doctor", doctor)
