"""The doctor of a running server. Collectors publish their findings, so that any control process can show them."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from msgspec import structs

from tripcoil.collector.doctor import Diagnosis, diagnose, with_shared_ids
from tripcoil.collector.errors import Unavailable
from tripcoil.collector.traffic_stats import FRESH, MAX_NAMES, TrafficStats
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.session_key import SessionKey
from tripcoil.streams.history import TraceReport
from tripcoil.streams.host import Host
from tripcoil.streams.stage import Outbox
from tripcoil.streams.view import View

CHECK_EVERY = 1.0
REPEAT_EVERY = 60.0  # seconds after which unchanged findings are published again
_LASTS = 3 * REPEAT_EVERY
_SHARED_IDS_EVERY = 30.0  # seconds for which the search of the history is reused


@dataclass(eq=False)
class TraceDoctor:
    traffic: TrafficStats
    compiled: CompiledPolicy
    view: View | None
    _set_apart: tuple[float, list[SessionKey]] | None = None

    def diagnoses(self, fresh: bool = False) -> list[Diagnosis]:
        """This process's findings, and the latest of other collectors' services."""
        now = time.time()
        found = {each.service: each for each in diagnose(self.traffic, self.compiled.policy, shared_ids=False)}
        sessions = self.traffic.set_apart()
        if self.view:
            reports = self.view.history_writer.trace_reports.values()
            found = {each.key: each.diagnosis for each in reports if now < each.at + _LASTS} | found
            if fresh or self._set_apart is None or now > self._set_apart[0] + _SHARED_IDS_EVERY:
                self._set_apart = now, [each.key for each in self.view.history.set_apart(now - FRESH, MAX_NAMES)]
            sessions += self._set_apart[1]
        return with_shared_ids([structs.replace(each, findings=[*each.findings]) for each in found.values()], sessions)

    async def keep_publishing(self, host: Host) -> None:
        """Shared ids are left out: they name users, and every control process finds them in its own history."""
        published: dict[str, tuple[float, list[str]]] = {}
        while True:
            await asyncio.sleep(CHECK_EVERY)
            now, out = time.time(), Outbox()
            self.traffic.forget(now)
            latest = {}
            for each in diagnose(self.traffic, self.compiled.policy, shared_ids=False) if host.ready() else ():
                codes = [finding.code for finding in each.findings]
                at, before = published.get(each.service, (0.0, []))
                if codes != before or now > at + REPEAT_EVERY:
                    out.history.append(TraceReport(each.service, at := now, each))
                latest[each.service] = at, codes
            with suppress(Unavailable):
                if out.history:
                    await host.publish(out)
                published = latest
