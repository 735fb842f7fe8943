"""The parts of `tripcoil run`: the agent's environment, its process tree, and the monitor that says when to end it."""

import contextlib
import ctypes
import http.client
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import psutil

from tripcoil.cli.client import request
from tripcoil.hook.idle import IdleWatch

_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
_OTEL_SIGNALS = ("TRACES", "LOGS", "METRICS")
_DEFAULTS = {
    "OTEL_BSP_SCHEDULE_DELAY": "500",
    "OTEL_BLRP_SCHEDULE_DELAY": "500",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "10000",  # at the usual 128, long runs lose their token counts
}
_PR_SET_CHILD_SUBREAPER = 36
_PASSED_ON = ("SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
IGNORED_STOP, HUNG = 123, 124  # exit statuses; the second is also that of timeout(1)
log = logging.getLogger(__name__)


def environment(own: Mapping[str, str], run: str, url: str, otlp: str | None, workflow: str | None) -> dict[str, str]:
    """Points the process's exporter at the server. Variables that the user has set stay."""
    given = {name: value for name, value in own.items() if value or not name.startswith("OTEL_")}
    env = _DEFAULTS | given | {"TRIPCOIL_URL": url, "TRIPCOIL_RUN": run}
    env.pop("TRIPCOIL_OPERATOR_TOKEN", None)  # with it, an agent could lift its own stop
    attributes = {"tripcoil.run": run}
    if workflow:
        env["TRIPCOIL_WORKFLOW"] = attributes["tripcoil.workflow"] = workflow
    _extend(env, "OTEL_RESOURCE_ATTRIBUTES", attributes)
    if otlp or _ENDPOINT not in env:
        protocol = env.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        if token := env.get("TRIPCOIL_AGENT_TOKEN", "").strip():
            ours = [f"{kind}_" for kind in _OTEL_SIGNALS if f"OTEL_EXPORTER_OTLP_{kind}_ENDPOINT" not in env]
            for prefix in [""] if len(ours) == len(_OTEL_SIGNALS) else ours:  # another backend must not get the token
                _extend(env, f"OTEL_EXPORTER_OTLP_{prefix}HEADERS", {"authorization": f"Bearer {token}"})
        env[_ENDPOINT] = otlp or _with_port(url, 4317 if protocol == "grpc" else 4318)
    return env


def _extend(env: dict[str, str], name: str, pairs: dict[str, str]) -> None:
    kept = [pair for pair in env.get(name, "").split(",") if pair.partition("=")[0].strip().lower() not in ("", *pairs)]
    env[name] = ",".join([*kept, *(f"{key}={quote(value, safe='')}" for key, value in pairs.items())])


def _with_port(url: str, port: int) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.removesuffix(f':{parts.port}')}:{port}"


class ProcessTree:
    """A child process and all that it starts. It stays in our process group, so a terminal treats it as usual."""

    def __init__(self, command: list[str], env: dict[str, str]) -> None:
        if sys.platform == "linux":  # orphans become our children, and so can still be found
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # One that is ignored, as under nohup, stays ignored for the child too.
        known = [number for number in signal.Signals if number.name in _PASSED_ON]
        handled = [number for number in known if signal.getsignal(number) is not signal.SIG_IGN]
        early: list[int] = []
        for number in handled:
            signal.signal(number, lambda received, _: early.append(received))
        self._root = subprocess.Popen(command, env=env, close_fds=False)
        for number in handled:
            signal.signal(number, lambda received, _: self._pass_on(signal.Signals(received)))
        for received in early:
            self._pass_on(signal.Signals(received))

    def wait(self, seconds: float) -> int | None:
        """The exit status as a shell gives it, or None while the process runs."""
        try:
            status = self._root.wait(seconds)
        except subprocess.TimeoutExpired:
            orphans = [each for each in psutil.Process().children() if each.pid != self._root.pid]
            psutil.wait_procs(orphans, timeout=0)  # reaps those that have ended
            return None
        return status if status >= 0 else 128 - status

    def end(self, grace: float) -> None:
        """Asks every process to end, and kills those that are left after `grace` seconds."""
        psutil.wait_procs(asked := _signal_all(psutil.Process().children(recursive=True), kill=False), grace)
        for _ in range(10):  # more may be started meanwhile
            if not (left := {*filter(psutil.Process.is_running, asked), *psutil.Process().children(recursive=True)}):
                return
            psutil.wait_procs(_signal_all(list(left), kill=True), 1)

    def _pass_on(self, received: signal.Signals) -> None:
        if not (received.name in _FROM_THE_KEYBOARD and _in_the_foreground()):  # the terminal has sent it already
            self._root.send_signal(received)


def _signal_all(processes: list[psutil.Process], kill: bool) -> list[psutil.Process]:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill() if kill else process.terminate()
    return processes


def _in_the_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


class Termination(NamedTuple):
    status: int
    reason: str


class ComplianceMonitor(threading.Thread):
    """Asks the server whether the process obeys, and says when to end it. With no answer, the process runs on."""

    def __init__(self, url: str, token: str, run: str, grace: float, silence: float | None) -> None:
        super().__init__(daemon=True)
        self._url, self._token, self._run_id = url, token, run
        self._grace, self._silence = grace, silence
        self._reachable, self._idle = True, IdleWatch(url, token, run)
        self._heard_since = time.monotonic()  # when the server began to answer
        self._quiet_since = self._heard_since  # when the process was last seen to be active or idle
        self._active: float | None = None  # when the process last reported, by the server's clock
        self.termination: Termination | None = None

    def run(self) -> None:
        while self.termination is None:
            if (status := self.ask()) is not None:
                self.termination = self.judge(status, time.monotonic())
            time.sleep(min(max(self._grace / 4, 0.1), 1.0))

    def judge(self, status: dict[str, Any], now: float) -> Termination | None:
        if (violation := status["ignored"]) and violation["seconds"] > self._grace:
            return Termination(IGNORED_STOP, f"it went on for {violation['seconds']:.0f} s after {_named(violation)}")
        # While the server was away, the process may have said things that were lost.
        if (violation := status["unanswered"]) and min(violation["seconds"], now - self._heard_since) > self._grace:
            return Termination(HUNG, f"it has been silent for {violation['seconds']:.0f} s after {_named(violation)}")
        if status["active"] != self._active or not (status["working"] or status["active"] is None):
            self._active, self._quiet_since = status["active"], now
        if self._silence is not None and now - max(self._quiet_since, self._heard_since) > self._silence:
            return Termination(HUNG, f"it has reported nothing for {self._silence:g} s")
        return None

    def ask(self) -> dict[str, Any] | None:
        try:
            status = dict(json.loads(request(f"{self._url}/v1/runs/{self._run_id}", self._token, timeout=5)))
        except (OSError, ValueError, http.client.HTTPException) as error:
            if self._reachable:
                log.warning("cannot ask %s (%s); the process runs on, unwatched for now", self._url, error)
            self._reachable = False
            return None
        if not self._reachable:
            self._reachable, self._heard_since = True, time.monotonic()
        if status["working"] and self._idle.check():
            status |= {"working": False, "unanswered": None}
        return status


def _named(violation: dict[str, Any]) -> str:
    return "a stop ({rule}: {reason})".format_map(violation["command"])
