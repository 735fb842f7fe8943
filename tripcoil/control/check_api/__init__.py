"""For agents with no Guard: ask before a call, and report after it."""

import time

from aiohttp import web

from tripcoil.control.access import ApiToken
from tripcoil.control.check_api.bodies import Check, CheckResponse, Report
from tripcoil.control.check_api.handler import CheckHandler
from tripcoil.control.check_api.runs import ComplianceStatus, compliance_of
from tripcoil.control.service import ControlService
from tripcoil.control.web import Routes, body

routes = Routes()


@routes.post("/v1/check", "agent")
async def check(request: web.Request, control: ControlService, token: ApiToken) -> CheckResponse:
    asked = await body(request, Check)
    return await CheckHandler(asked, control, token).check(asked)


@routes.post("/v1/report", "agent")
async def report(request: web.Request, control: ControlService, token: ApiToken) -> CheckResponse:
    reported = await body(request, Report)
    return await CheckHandler(reported, control, token).report(reported)


@routes.get("/v1/runs/{run}", "agent")
async def run(request: web.Request, control: ControlService, token: ApiToken) -> ComplianceStatus:
    return compliance_of(request.match_info["run"], control.view, token, time.time())
