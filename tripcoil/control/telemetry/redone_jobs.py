"""Notices one job that is begun again and again, each time in a new session, as by a scheduler that retries it."""

import logging

from tripcoil.detectors.bounded import put
from tripcoil.streams.events import JobBegun

SESSIONS = 5  # that may begin one job
WITHIN = 3600.0  # seconds
MAX_JOBS = 50_000
log = logging.getLogger(__name__)


class RedoneJobs:
    def __init__(self) -> None:
        self._begun: dict[tuple[str, int], tuple[float, ...]] = {}

    def is_redone(self, job: JobBegun) -> bool:
        key = job.workflow, job.fingerprint
        before = [at for at in self._begun.get(key, ()) if at > job.at - WITHIN]
        put(self._begun, key, (*before[-SESSIONS:], job.at), MAX_JOBS)
        if len(before) == SESSIONS:
            message = "session %r of workflow %r begins as %d others did within an hour, with the same results"
            log.warning(message, job.session, job.workflow, SESSIONS)
        return len(before) >= SESSIONS
