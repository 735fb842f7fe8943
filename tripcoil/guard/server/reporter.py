"""Tells the server what need not hold up a call, and fetches its totals, in a thread of its own."""

import threading
from collections import deque
from itertools import islice

from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.guard.engine import Engine, log
from tripcoil.guard.memory import Key, LocalSession, name_of
from tripcoil.guard.server.client import Client, Rejected, Unreachable

MAX_WAITING = 10_000
_BATCH = 500
_ROUND = 1.0
_GATHER = 0.05


class BackgroundReporter:
    def __init__(self, engine: Engine, client: Client) -> None:
        self._engine, self._client = engine, client
        self.reset()

    def reset(self) -> None:
        self._letters: deque[tuple[str, object]] = deque(maxlen=MAX_WAITING)
        self._acks: deque[object] = deque(maxlen=MAX_WAITING)
        self._spending: dict[Key, str] = {}  # with each one's tenant
        self._wake, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="tripcoil-reporter", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def send(self, path: str, body: object) -> None:
        self._letters.append((path, body))
        self._wake.set()

    def acknowledge(self, ack: object) -> None:
        self._acks.append(ack)
        self._wake.set()

    def watch(self, memory: LocalSession, at_once: bool) -> None:
        """Asks once for the server's totals of the session. Needs the engine's lock."""
        if len(self._spending) < MAX_WAITING:
            self._spending[memory.key] = memory.core.tenant
        if at_once:
            self._wake.set()

    def close(self, within: float) -> None:
        self._closed.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(within)

    def _run(self) -> None:
        last_round = False
        while not last_round:
            self._wake.wait(_ROUND)
            self._wake.clear()
            last_round = self._closed.is_set()
            try:
                self._deliver()
                self._fetch_totals()
                self._closed.wait(_GATHER)
            except Unreachable:
                self._closed.wait(_ROUND)

    def _deliver(self) -> None:
        while self._letters:
            letter = self._letters.popleft()
            try:
                self._post(*letter)
            except Unreachable:
                self._letters.appendleft(letter)
                raise
        while self._acks:
            acks = [self._acks.popleft() for _ in range(min(len(self._acks), _BATCH))]
            try:
                self._post("/v1/acks", {"acks": acks})
            except Unreachable:
                self._acks.extendleft(reversed(acks))
                raise

    def _post(self, path: str, body: object) -> None:
        try:
            self._client.fetch(path, body)
        except Rejected as error:
            log.debug("the server did not take %s: %s", path, error)

    def _fetch_totals(self) -> None:
        with self._engine.lock:
            sessions, self._spending = iter(self._spending.items()), {}
        while not self._closed.is_set() and (batch := dict(islice(sessions, _BATCH))):
            keys, asked_at = {name_of(key): key for key in batch}, self._engine.now()
            tenants = {name: batch[key] for name, key in keys.items()}
            ledgers = self._client.ask("/v1/ledgers", {"sessions": [*keys], "tenants": tenants}, dict[str, Ledger])
            self._engine.catch_up({key: ledgers[name] for name, key in keys.items() if name in ledgers}, asked_at)
