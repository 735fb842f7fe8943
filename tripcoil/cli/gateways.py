"""Starts gateways for `tripcoil gateway` and `tripcoil run --gateway`."""

import asyncio
import threading
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tripcoil.cli.terminal import fail, failing_on, warn
from tripcoil.gateway.conversations import Conversations
from tripcoil.gateway.proxy import listen
from tripcoil.guard.api import Guard

# Each provider's usual address, and the variables by which clients are given another.
BASE_URLS = {
    "https://api.openai.com/v1": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "https://api.anthropic.com": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
    "https://generativelanguage.googleapis.com": ("GOOGLE_GEMINI_BASE_URL",),
}


def checked_upstream(url: str, name: str = "--upstream") -> str:
    """Errors do not quote it, since it may hold a key."""
    with failing_on(ValueError):
        parts = urlsplit(url := url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            fail(f"{name} takes a URL such as https://api.openai.com")
    if parts.query or parts.fragment or "@" in parts.netloc:
        fail(f"{name} must have no query, user or password: each agent sends its own key")
    return url.rstrip("/")


def guard_for(url: str | None, policy: Path | None) -> Guard:
    with failing_on(ValueError, OSError):
        return Guard(url or None, policy=policy)


def _past_proxies(env: Mapping[str, str]) -> dict[str, str]:
    """A client would otherwise send its calls to loopback, keys and all, to the proxy that its environment names."""
    exempt = env.get("no_proxy") or env.get("NO_PROXY") or ""
    if exempt == "*" or not any(name.lower() in ("http_proxy", "all_proxy") for name in env):
        return {}
    return dict.fromkeys(["no_proxy", "NO_PROXY"], f"{exempt},127.0.0.1".lstrip(","))


@contextmanager
def in_background(
    guard: Guard, env: Mapping[str, str], upstream: str | None, workflow: str
) -> Iterator[dict[str, str]]:
    """Gives the variables that point clients at it. Each server that they would have called gets a port."""
    targets = {}
    for usual, names in BASE_URLS.items():
        given = [checked_upstream(env[name], name) for name in names if env.get(name)]
        for name in names:
            parts = urlsplit(checked_upstream(env.get(name) or next(iter(given), usual)))
            own = f"{parts.scheme}://{parts.netloc}", parts.path
            targets[name] = (upstream.removesuffix("/v1"), urlsplit(usual).path) if upstream else own
    loop, stack, conversations = asyncio.new_event_loop(), AsyncExitStack(), Conversations(guard)
    ports = {
        server: loop.run_until_complete(stack.enter_async_context(listen(conversations, server, workflow=workflow)))
        for server in {server for server, _ in targets.values()}
    }
    thread = threading.Thread(target=loop.run_forever, name="tripcoil-gateway", daemon=True)
    thread.start()
    try:
        urls = {name: f"http://127.0.0.1:{ports[server]}{path}" for name, (server, path) in targets.items()}
        yield urls | _past_proxies(env)
    finally:
        if not conversations:
            warn("no model call came through the gateway: the command made none, or ignores the base-URL variables")
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
