"""Runs an example, and then many stories at once under its instrumentation. It runs in a framework's environment.

python -m tests.frameworks.matrix.driver PLAN, where PLAN is JSON from play.py. It writes how each run ended.
"""

import asyncio
import importlib
import json
import logging
import os
import runpy
import socket
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

from tests.frameworks.matrix import naming


def loopback_only(host, *arguments, resolve=socket.getaddrinfo, **options):
    """Some libraries fetch price lists or tokenizers."""
    if host not in (None, "localhost", "127.0.0.1", b"127.0.0.1"):
        raise socket.gaierror(f"a test does not reach {host}")
    return resolve(host, *arguments, **options)


async def ending_of(run, agent, plan):
    try:
        with getattr(naming, plan.naming, nullcontext)(run.ticket):
            return str(await agent.run(run))
    except BaseException as error:
        while isinstance(error, BaseExceptionGroup):  # from an MCP client's task group
            error = error.exceptions[0]
        return "stopped" if run.guard and isinstance(error, sys.modules["tripcoil"].Stopped) else traceback.format_exc()


async def play(plan, guard):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(200))
    agent = importlib.import_module(f"tests.frameworks.matrix.agents.{plan.agent}")
    runs = [SimpleNamespace(**each, naming=plan.naming, guard=guard if each["guarded"] else None) for each in plan.runs]
    endings = await asyncio.gather(*(ending_of(run, agent, plan) for run in runs))
    return {run.ticket: ending for run, ending in zip(runs, endings, strict=True)}


def main(plan):
    socket.getaddrinfo = loopback_only
    sys.path.insert(0, os.path.dirname(plan.example))
    runpy.run_path(plan.example)
    logging.disable(logging.ERROR)
    guard = importlib.import_module("tripcoil").Guard(plan.control) if plan.control else None
    Path(plan.endings).write_text(json.dumps(asyncio.run(play(plan, guard))))
    if guard:
        guard.close()


if __name__ == "__main__":
    main(SimpleNamespace(**json.loads(sys.argv[1])))
