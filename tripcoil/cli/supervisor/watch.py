"""Asks the server how the process behaves, and says when it must end. Without an answer, it never must."""

import http.client
import json
import logging
import threading
import time
from typing import Any, NamedTuple

from tripcoil.cli.client import request

IGNORED_STOP, HUNG = 123, 124  # exit statuses; the second is also that of timeout(1)
log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    status: int
    reason: str


class Watch(threading.Thread):
    def __init__(self, url: str, token: str, run: str, grace: float, silence: float | None) -> None:
        super().__init__(daemon=True)
        self._url, self._token, self._run_id = url, token, run
        self._grace, self._silence = grace, silence
        self._reachable = True
        self._heard_since = self._quiet_since = time.monotonic()  # the server is heard; the process is quiet
        self._active: float | None = None  # when the process last reported, by the server's clock
        self.verdict: Verdict | None = None

    def run(self) -> None:
        while self.verdict is None:
            if (conduct := self._ask()) is not None:
                self.verdict = self.judge(conduct, time.monotonic())
            time.sleep(min(max(self._grace / 4, 0.1), 1.0))

    def judge(self, conduct: dict[str, Any], now: float) -> Verdict | None:
        if (breach := conduct["ignored"]) and breach["seconds"] > self._grace:
            return Verdict(IGNORED_STOP, f"it went on for {breach['seconds']:.0f} s after {_named(breach)}")
        # While the server was away, the process may have said things that were lost.
        if (breach := conduct["unanswered"]) and min(breach["seconds"], now - self._heard_since) > self._grace:
            return Verdict(HUNG, f"it has been silent for {breach['seconds']:.0f} s after {_named(breach)}")
        if conduct["active"] != self._active or not (conduct["working"] or conduct["active"] is None):
            self._active, self._quiet_since = conduct["active"], now
        if self._silence is not None and now - max(self._quiet_since, self._heard_since) > self._silence:
            return Verdict(HUNG, f"it has reported nothing for {self._silence:g} s")
        return None

    def _ask(self) -> dict[str, Any] | None:
        try:
            conduct = dict(json.loads(request(f"{self._url}/v1/runs/{self._run_id}", self._token, timeout=5)))
        except (OSError, ValueError, http.client.HTTPException) as error:
            if self._reachable:
                log.warning("cannot ask %s (%s); the process runs on, unwatched for now", self._url, error)
            self._reachable = False
            return None
        if not self._reachable:
            self._reachable, self._heard_since = True, time.monotonic()
        return conduct


def _named(breach: dict[str, Any]) -> str:
    return "a stop ({rule}: {reason})".format_map(breach["command"])
