"""How long Chromium takes to show the console's pages, over 100,000 stored steps and over a million."""

import asyncio
import time

from playwright.sync_api import sync_playwright

from benchmarks import console
from benchmarks.measure import Row, cpu_seconds
from tests.console.pages import enter
from tests.support.parts import program
from tests.support.servers import Server

PAGES = ["", "session?id=longest", "session?id=stuck-0", "trips", "letters", "services", "spend", "connect"]
PAINTED = """async (page) => {
    const main = document.querySelector("main");
    const changed = new Promise((done) => new MutationObserver(done).observe(main, { childList: true }));
    location.hash = `#/${page}`;
    await changed;
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
}"""


def run(setup):
    for shrink in setup.size((10, 1), (1000,)):
        server = Server(setup.folder(), policy="loops: {embeddings: null}")
        server.data_dir.mkdir()
        asyncio.run(console.fill(server.data_dir, shrink))
        server.start()
        try:
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=program("chromium", "install Chromium")).new_page()
                rows = [*visits(page, server, f"among {console.PAST // shrink:,} past sessions")]
        finally:
            server.stop()
        yield from rows


def visits(page, server, size):
    """From the click until the page is painted, at the first visit."""
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def cpu():
        metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
        return metrics["TaskDuration"], cpu_seconds(server)

    enter(page, server, "first")
    for address in PAGES:
        before, began = cpu(), time.perf_counter()
        page.evaluate(PAINTED, address)
        wall, (own, servers) = time.perf_counter() - began, ((b - a) * 1e3 for a, b in zip(before, cpu(), strict=True))
        yield Row(f"#/{address}, {size}", wall * 1e3, "ms", f"CPU: the page {own:.0f} ms, the server {servers:.0f} ms")
