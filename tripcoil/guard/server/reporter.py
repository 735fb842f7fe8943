"""A background thread that sends steps, settlements and acknowledgements to the server, and fetches its totals."""

import os
import threading
import time
from collections import deque
from itertools import islice

import msgspec

from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.command import Command
from tripcoil.detectors.session_key import SessionKey
from tripcoil.detectors.step import Step
from tripcoil.guard import tracing
from tripcoil.guard.engine import Engine, log
from tripcoil.guard.local_session import Key, LocalSession
from tripcoil.guard.server.client import Client, Rejected, Unreachable

MAX_WAITING = 10_000  # of settlements, and of acknowledgements
MAX_STEPS, MAX_STEP_BYTES = 50_000, 32 << 20
_BATCH, _BATCH_BYTES = 500, 1 << 20
_INTERVAL = 1.0
_LINGER = 0.05
_WARN_EVERY = 60.0
_LONGEST_FLUSH = 30.0

_encode = msgspec.json.Encoder().encode


class BackgroundReporter:
    def __init__(self, engine: Engine, client: Client) -> None:
        self._engine, self._client = engine, client
        self.reset()

    def reset(self) -> None:
        self._requests: deque[tuple[str, object]] = deque(maxlen=MAX_WAITING)
        self._acks: deque[object] = deque(maxlen=MAX_WAITING)
        self._steps: deque[bytes] = deque()
        self._step_bytes = self._delivered = 0
        self._batch: list[bytes] = []  # taken from the steps, and not yet accepted
        self._spending: dict[Key, SessionKey] = {}
        self._warned: dict[str, float] = {}
        self._wake, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="tripcoil-reporter", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def send(self, path: str, body: object) -> None:
        self._requests.append((path, body))
        self._wake.set()

    def acknowledge(self, ack: object) -> None:
        self._acks.append(ack)
        self._wake.set()

    def send_step(self, step: Step, command: Command | None = None) -> None:
        """With a command, the step only says where that came from. Needs the engine's lock."""
        try:
            record = _encode((step, command))
        except (TypeError, ValueError, OverflowError) as error:
            self._warn("a step cannot be sent to the tripcoil server: %s", error)
            return
        self._steps.append(record)
        self._step_bytes += len(record)
        while len(self._steps) > MAX_STEPS or self._step_bytes > MAX_STEP_BYTES:
            self._step_bytes -= len(self._steps.popleft())
            self._warn("%d steps wait for the tripcoil server, so the oldest are dropped", len(self._steps))
        if not self._wake.is_set():
            self._wake.set()

    def watch(self, local: LocalSession) -> None:
        """Asks once for the server's totals of the session. Needs the engine's lock."""
        if len(self._spending) < MAX_WAITING:
            self._spending[local.key] = local.core.key

    def fetch_totals(self, owners: dict[Key, SessionKey]) -> None:
        keys, asked_at = {str(number): key for number, key in enumerate(owners)}, self._engine.now()
        asked = {"sessions": [*keys], "keys": {name: owners[key] for name, key in keys.items()}}
        ledgers = self._client.ask("/v1/ledgers", asked, dict[str, Ledger])
        self._engine.catch_up({key: ledgers[name] for name, key in keys.items() if name in ledgers}, asked_at)

    def flush(self, within: float) -> None:
        deadline = time.monotonic() + within
        while (self._steps or self._batch) and time.monotonic() < deadline:
            time.sleep(0.002)

    def close(self, within: float) -> None:
        """Keeps waiting while the server accepts a batch every `within` seconds."""
        self._closed.set()
        self._wake.set()
        delivered, deadline = -1, time.monotonic() + _LONGEST_FLUSH
        while self._thread.is_alive() and delivered != self._delivered and time.monotonic() < deadline:
            delivered = self._delivered
            self._thread.join(within)
        if left := len(self._steps) + len(self._batch):
            self._warn("%d steps had not reached the tripcoil server when the Guard closed", left)

    def _run(self) -> None:
        last_round = False
        while not last_round:
            self._wake.wait(_INTERVAL)
            self._wake.clear()
            last_round = self._closed.is_set()
            try:
                self._deliver()
                self._refresh_totals()
                self._closed.wait(_LINGER)
            except Unreachable:
                self._closed.wait(_INTERVAL)

    def _deliver(self) -> None:
        """An acknowledgement goes after the command that it is for, which may be among the steps."""
        self._deliver_requests()
        acks, steps = len(self._acks), len(self._steps) + len(self._batch)
        while steps > 0 and (batch := self._batch or self._take_batch()):
            upload = {
                "now": self._engine.now(),
                "traced": tracing.is_loaded(),
                "run": os.environ.get("TRIPCOIL_RUN", ""),
                "records": [*map(msgspec.Raw, batch)],
            }
            self._post("/v1/steps", upload)
            steps, self._batch = steps - len(batch), []
            self._deliver_requests()
        while acks > 0 and self._acks:
            taken = [self._acks.popleft() for _ in range(min(len(self._acks), acks, _BATCH))]
            try:
                self._post("/v1/acks", {"acks": taken})
            except Unreachable:
                self._acks.extendleft(reversed(taken))
                raise
            acks -= len(taken)

    def _deliver_requests(self) -> None:
        while self._requests:
            request = self._requests.popleft()
            try:
                self._post(*request)
            except Unreachable:
                self._requests.appendleft(request)
                raise

    def _take_batch(self) -> list[bytes]:
        with self._engine.lock:
            full_at = self._step_bytes - _BATCH_BYTES
            while self._steps and len(self._batch) < _BATCH and self._step_bytes > full_at:
                self._batch.append(record := self._steps.popleft())
                self._step_bytes -= len(record)
        return self._batch

    def _post(self, path: str, body: object) -> None:
        try:
            self._client.fetch(path, body)
        except Rejected as error:
            report = self._warn if path == "/v1/steps" else log.debug
            report("the tripcoil server did not take all of %s: %s", path, error)
        self._delivered += 1

    def _refresh_totals(self) -> None:
        with self._engine.lock:
            sessions, self._spending = iter(self._spending.items()), {}
        while not self._closed.is_set() and (batch := dict(islice(sessions, _BATCH))):
            self.fetch_totals(batch)

    def _warn(self, message: str, *values: object) -> None:
        if (now := time.monotonic()) >= self._warned.get(message, 0.0):
            self._warned[message] = now + _WARN_EVERY
            log.warning(message, *values)
