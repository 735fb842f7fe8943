"""Carries a relay's messages on the official SDK's transports. It works with both of the SDK's major versions."""

import asyncio
import inspect
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from importlib.util import find_spec
from typing import Any

import anyio
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.stdio import stdio_server
from mcp.shared._httpx_utils import create_mcp_http_client
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import JSONRPCMessage
from pydantic import TypeAdapter

from tripcoil.gateway.mcp import Json, McpRelay, Send

Connection = AbstractAsyncContextManager[tuple[AsyncIterator[Json], Send]]

_MESSAGE: TypeAdapter[Any] = TypeAdapter(JSONRPCMessage)
_CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError)
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_HAS_STATELESS_HTTP = find_spec("mcp.shared.inbound") is not None  # the protocol of 2026, from version 2 of the SDK
_METHOD_NOT_FOUND = -32601
_LAST_REPLIES = 5.0  # seconds for which open requests may finish once the client has closed its end

log = logging.getLogger("tripcoil")


class ServerGone(Exception):
    pass


async def serve(relay: McpRelay, server: Connection) -> None:
    """Serves the client on standard input and output until it leaves. Raises `ServerGone` if the server does first."""
    lines_in, lines = anyio.create_memory_object_stream[str]()
    loop, signalled, problem = asyncio.get_running_loop(), asyncio.Event(), None
    for number in () if sys.platform == "win32" else (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, signalled.set)  # so that the server's process ends with this one

    def read_input() -> None:
        """The SDK's own reader would keep the process alive after the server has gone."""
        with suppress(Exception), open(0, encoding="utf-8-sig", errors="replace", closefd=False) as stdin:
            for line in filter(str.strip, stdin):
                asyncio.run_coroutine_threadsafe(lines_in.send(line), loop).result()
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(lines_in.close)

    async def hear_client(stream: Any) -> None:
        await _pass_on(_messages(stream), relay.from_client)
        with anyio.move_on_after(_LAST_REPLIES):
            while relay.methods:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    threading.Thread(target=read_input, daemon=True).start()
    async with stdio_server(lines) as (from_client, to_client):  # type: ignore[arg-type]
        tasks: list[asyncio.Task[Any]] = []
        relay.connect(_sender(to_client), _sender(to_client))
        try:
            async with server as (from_server, to_server):
                relay.connect(_sender(to_client), to_server)
                work = _pass_on(from_server, relay.from_server), hear_client(from_client), signalled.wait()
                done, _ = await asyncio.wait(tasks := [*map(asyncio.create_task, work)], return_when="FIRST_COMPLETED")
                if done.pop().result() is None and tasks[0].done():
                    raise ServerGone("it closed the connection")
        except Exception as error:
            problem = _described(error)
        for task in tasks:
            task.cancel()
        await relay.close(f"The MCP server is gone: {problem}" if problem else "The connection was closed.")
        lines_in.close()
        async for _ in from_client:  # the SDK ends once its reader has handed over what it holds
            pass
        await to_client.aclose()
    if problem:
        raise ServerGone(problem)


@asynccontextmanager
async def started(command: list[str]) -> AsyncIterator[tuple[AsyncIterator[Json], Send]]:
    """A server on stdio. It gets this process's environment, as it would have from the client, less our tokens."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TRIPCOIL_") or "TOKEN" not in name}
    parameters = StdioServerParameters(command=command[0], args=command[1:], env=env, encoding_error_handler="replace")
    async with stdio_client(parameters) as (replies, requests):
        yield _messages(replies), _sender(requests)


@asynccontextmanager
async def reached(
    url: str, headers: Mapping[str, str], relay: McpRelay
) -> AsyncIterator[tuple[AsyncIterator[Json], Send]]:
    """A server on streamable HTTP. The client speaks stdio, so the headers that HTTP needs are added here."""
    wanted = {"max_sse_event_size": None, "keep_open_on_network_error": True}
    options: Json = {
        name: wanted[name] for name in wanted.keys() & inspect.signature(streamable_http_client).parameters
    }
    agreed: dict[str, str] = {}

    async def replies_of(stream: Any) -> AsyncIterator[Json]:
        async for message in _messages(stream):
            if "result" in message and relay.methods.get(message["id"]) == "initialize":
                agreed["mcp-protocol-version"] = str(message["result"].get("protocolVersion"))
            yield message
            if message.get("error", {}).get("message") in ("Session terminated", "Session not found"):
                raise ServerGone("it has ended the session")  # a client on stdio begins another only by a restart

    async def send(message: Json) -> None:
        if _HAS_STATELESS_HTTP:
            await _sender(requests, ClientMessageMetadata(headers=_headers(message, relay.tools) or agreed))(message)
        elif message.get("method") == "server/discover":  # the client then falls back to `initialize`
            error = {"code": _METHOD_NOT_FOUND, "message": "Method not found"}
            await relay.from_server({"jsonrpc": "2.0", "id": message.get("id"), "error": error})
        else:
            await _sender(requests)(message)

    async with create_mcp_http_client(dict(headers)) as client:
        client.timeout.read = None  # how long to wait for a tool is for the client and the policy to say
        client.event_hooks["response"].append(_tell_of_a_refusal)
        async with streamable_http_client(url, http_client=client, **options) as (replies, requests, *_):
            yield replies_of(replies), send


async def _tell_of_a_refusal(response: Any) -> None:
    """The SDK gives the client an error that does not name the status."""
    if response.status_code in (401, 403):
        log.warning("the MCP server answered %d; give its key with --header", response.status_code)


def _headers(message: Json, tools: Mapping[str, Json]) -> dict[str, str]:
    """Those that repeat parts of a request of the stateless protocol, and none for any other message."""
    from mcp.shared import inbound

    method, params = message.get("method", ""), message.get("params") or {}
    if not (isinstance(meta := params.get("_meta"), dict) and isinstance(meta.get(_VERSION_KEY), str)):
        return {}
    headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: meta[_VERSION_KEY], inbound.MCP_METHOD_HEADER: method}
    key = "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method)
    if isinstance(name := params.get(key), str):
        headers[inbound.MCP_NAME_HEADER] = name
    headers = {header: inbound.encode_header_value(value) for header, value in headers.items()}
    schema = tools.get(params["name"], {}).get("inputSchema") if method == "tools/call" else None
    if schema and not inbound.find_invalid_x_mcp_header(schema):
        headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params.get("arguments") or {})
    return headers


async def _messages(stream: Any) -> AsyncIterator[Json]:
    async for each in stream:
        if isinstance(each, SessionMessage):  # else it is the error of a line that is no message
            yield each.message.model_dump(by_alias=True, exclude_unset=True)


def _sender(stream: Any, metadata: ClientMessageMetadata | None = None) -> Send:
    async def send(message: Json) -> None:
        with suppress(*_CLOSED):  # the reading side finds that out too
            await stream.send(SessionMessage(_MESSAGE.validate_python(message), metadata))

    return send


async def _pass_on(messages: AsyncIterator[Json], receive: Callable[[Json], Awaitable[None]]) -> None:
    with suppress(*_CLOSED):
        async for message in messages:
            await receive(message)


def _described(error: BaseException) -> str:
    """Of an HTTP error only the kind is told, since its text may quote a header or a URL with a key in it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ServerGone | OSError):
        return str(error)
    return f"{type(error).__name__} {getattr(getattr(error, 'response', None), 'status_code', '')}".strip()
