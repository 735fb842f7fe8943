"""Incidents that have not reached the webhook yet, one file each, so that a restart pages the operator all the same."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from tripcoil.control.access import write_secret

KEPT_FOR = 86400.0  # seconds; an older incident is no longer worth a page
log = logging.getLogger(__name__)


class Unsent:
    """With no folder, or one that cannot be written, it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._has_warned = False

    def keep(self, incident_id: str, body: bytes) -> None:
        if self._folder is None:
            return
        try:
            write_secret(self._folder / f"{incident_id}.json", body)
        except OSError as error:
            if not self._has_warned:
                log.warning("cannot write in %s (%s); a restart will lose unsent incidents", self._folder, error)
            self._has_warned = True

    def forget(self, incident_id: str) -> None:
        if self._folder:
            with suppress(OSError):
                (self._folder / f"{incident_id}.json").unlink()

    def left_over(self) -> dict[str, bytes]:
        """The bodies that an earlier process kept, by incident."""
        found = {}
        for file in self._folder.glob("*.json") if self._folder else ():
            with suppress(OSError):  # a process that shares the folder may just have sent it
                if file.stat().st_mtime > time.time() - KEPT_FOR:
                    found[file.stem] = file.read_bytes()
                else:
                    file.unlink()
        return found
