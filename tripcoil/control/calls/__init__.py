"""For agents with no Guard: ask before a call, and report after it."""

import time

from aiohttp import web

from tripcoil.control.access import ApiToken
from tripcoil.control.calls.bodies import Answer, Check, Report
from tripcoil.control.calls.caller import Caller
from tripcoil.control.calls.runs import Conduct, conduct_of
from tripcoil.control.service import ControlService
from tripcoil.control.web import Routes, body

routes = Routes()


@routes.post("/v1/check", "agent")
async def check(request: web.Request, control: ControlService, token: ApiToken) -> Answer:
    asked = await body(request, Check)
    return await Caller(asked, control, token).check(asked)


@routes.post("/v1/report", "agent")
async def report(request: web.Request, control: ControlService, token: ApiToken) -> Answer:
    told = await body(request, Report)
    return await Caller(told, control, token).report(told)


@routes.get("/v1/runs/{run}", "agent")
async def run(request: web.Request, control: ControlService, token: ApiToken) -> Conduct:
    return conduct_of(request.match_info["run"], control.view, token, time.time())
