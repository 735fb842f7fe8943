"""What one client is sent: the upstream's own bytes, until something has to be changed."""

import time

import msgspec
from aiohttp import web
from multidict import CIMultiDict

from tripcoil.detectors.command import MARKER, Action, Command
from tripcoil.gateway.apis.base import Api, Call, Json
from tripcoil.gateway.framing import Event, ServerSentEvents

_KEEP_ALIVE_AFTER = 15.0  # seconds for which a long tool call has been held back
_VERBS = {Action.STOP: "Stopped", Action.PAUSE: "Paused", Action.BLOCK: "Blocked"}


class Answer:
    def __init__(self, client: web.BaseRequest, api: Api) -> None:
        self._client, self.api = client, api
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.is_changed = False
        self.stream: web.StreamResponse | None = None
        self._framing = ServerSentEvents()
        self._unsent: list[bytes] = []
        self._is_first, self._sent_at = True, 0.0

    async def begin_stream(self, framing: ServerSentEvents) -> None:
        self.headers.setdefault("Content-Type", framing.TYPE)
        self._framing, self.stream, self._sent_at = framing, web.StreamResponse(headers=self.headers), time.monotonic()
        await self.stream.prepare(self._client)

    def release(self, held: list[Event], calls: list[Call]) -> None:
        """Takes the events that were held back, with the tool calls in them that were admitted."""
        for raw, data in held:
            if not self.is_changed:
                self._unsent.append(raw)
                self._is_first = self._is_first and data is None
            elif isinstance(data, dict):
                self.add(self.api.relayed(data))
        for call in calls:
            if self.is_changed:
                self.add(self.api.show(call))
            else:
                self.api.shown.append(call.part)
        held.clear()

    def add(self, events: list[Json] | list[Json | str]) -> None:
        for event in events if self.stream else ():
            self._unsent.append(self._framing.write(event, self._is_first))
            self._is_first = False

    def check_client(self) -> None:
        if (transport := self._client.transport) is None or transport.is_closing():
            raise ConnectionResetError("the client has hung up")

    async def flush(self) -> None:
        now = time.monotonic()
        if self.stream and (self._unsent or now > self._sent_at + _KEEP_ALIVE_AFTER):
            data, self._unsent, self._sent_at = b"".join(self._unsent or [self._framing.KEEP_ALIVE]), [], now
            await self.stream.write(data)

    async def end(self, original: bytes = b"") -> web.StreamResponse:
        if self.stream is None:
            self.headers.setdefault("Content-Type", "application/json")
            body = msgspec.json.encode(self.api.body()) if self.is_changed else original
            return web.Response(body=body, headers=self.headers)
        if self.is_changed:
            self.add([] if self.api.failed else self.api.close())
            self._unsent.append(self._framing.end())
        await self.flush()
        return self.stream


def why(command: Command) -> str:
    """For the person who reads the agent's last answer."""
    text = f"{MARKER} {_VERBS[command.action]} ({command.rule}): {command.reason}"
    if command.approval:
        text += f". It has not been carried out. Ask for it again once approval {command.approval} is given."
    return text


def command_headers(command: Command) -> dict[str, str]:
    return {"x-tripcoil-action": command.action.value, "x-tripcoil-command": command.id}


def error(api: type[Api], status: int, kind: str, message: str, headers: dict[str, str]) -> web.Response:
    body = msgspec.json.encode(api.error(status, kind, message))
    return web.Response(status=status, body=body, headers=headers, content_type="application/json")
