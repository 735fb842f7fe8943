"""The control port's limits on slow peers, and the feed's on a flood of commands."""

import asyncio
import socket
from contextlib import suppress

import pytest
from aiohttp import web

from tests.core.test_active_commands import command
from tests.formats.write_samples import serving_at
from tripcoil.cli import server
from tripcoil.collector.otlp.body import Limits
from tripcoil.collector.otlp.connections import serve_app
from tripcoil.control import limiter
from tripcoil.detectors.command_builder import as_datetime
from tripcoil.streams import command_log


def test_a_flood_of_commands_is_bounded_and_spares_what_operators_and_the_fleet_said(monkeypatch):
    monkeypatch.setattr(command_log, "RECENT", 20)
    monkeypatch.setattr(command_log, "MOST_KNOWN", 100)
    commands = [command("session", "kill", "stop", "override.kill", session="s"), command("tenant", "cap", tenant="t")]
    for number in range(1000):
        commands.append(command("turn", str(number), session=str(number), shadow=number % 2 == 0))
        commands[-1].expires_at = as_datetime(200 + number)
    flooded = command_log.CommandLog()
    cursor = flooded.cursor
    flooded.add(enumerate(commands))
    in_force = {each.id for each in flooded.active_commands.in_force(0)}
    assert {"kill", "cap", "999"} <= in_force
    assert len(in_force) < 60
    assert flooded.position(cursor) is None  # so its holder is sent all that is in force
    flooded.active_commands.expire(2000)
    assert list(flooded.active_commands.in_force(0)) == []


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (b"POST /v1/report HTTP/1.1\r\nHost: loc", b""),
        (b"POST /v1/report HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{", b"HTTP/1.1 408"),
    ],
)
async def test_a_slow_sender_on_the_control_port_is_cut_off(tmp_path, monkeypatch, sent, answer):
    for module in (limiter, server):
        monkeypatch.setattr(module, "LIMITS", Limits(read_seconds=0.2))
    (tmp_path / "policy.yaml").write_text("loops: {embeddings: null}")
    async with serving_at(1.8e9, tmp_path, tmp_path / "policy.yaml") as client:
        reader, writer = await asyncio.open_connection(*client.server.control)
        writer.write(sent)
        assert await asyncio.wait_for(reader.read(12), 20) == answer
        writer.close()


async def test_a_subscriber_that_stops_reading_is_dropped():
    dropped = asyncio.Event()

    async def stream(request):
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(bytes(100_000))
        dropped.set()
        return response

    app = web.Application()
    app.router.add_get("/", stream)
    async with serve_app(app, "127.0.0.1", 0, None, timeout=0.3) as port:
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await asyncio.wait_for(dropped.wait(), 20)
