"""Whatever agents send and receivers do, telemetry stays bounded and holds up nothing."""

import os
from datetime import UTC, datetime

import pytest
from prometheus_client import CollectorRegistry, Counter

from tests.support.parts import eventually, free_port
from tests.support.servers import serving
from tests.support.traffic import Run
from tests.telemetry.receiver import receiving
from tripcoil.control.telemetry import trip_log, webhook
from tripcoil.control.telemetry.counters import MAX_LENGTH, Counters, MetricLabels
from tripcoil.control.telemetry.webhook import SECRET, URL, WebhookSpool, WebhookTarget, webhook_from
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.events import Incident, StepJudged
from tripcoil.streams.stage import Outbox

KEY = "a key that is long enough"


def tripped(times=1):
    now, out = datetime.now(UTC), Outbox()
    fields = {"action": Action.STOP, "scope": Scope.TURN, "rule": "repeat", "step_time": now, "expires_at": now}
    out.issue([Command(id=str(n), reason="stuck", **fields) for n in range(times)])
    out.events += [Incident("loop", command) for command in out.commands]
    return out


def sending_to(url, deliveries, folder=None):
    return webhook.Webhook(WebhookTarget(url, KEY.encode()), None, WebhookSpool(folder), deliveries)


def counted(deliveries):
    samples = next(iter(deliveries.collect())).samples
    return {each.labels["result"]: each.value for each in samples if each.value and each.name.endswith("_total")}


@pytest.fixture
def deliveries(monkeypatch):
    monkeypatch.setattr(webhook, "WAITS", (0, 0))
    return Counter("deliveries", "", ["to", "result"], registry=None)


def test_endless_names_make_few_series_and_lose_no_count():
    registry, out = CollectorRegistry(), Outbox()
    counters = Counters(registry, MetricLabels(lambda workflow: workflow == "declared"))
    for n, workflow in enumerate([*(f"{n}{'x' * 200}" for n in range(3000)), "declared"]):
        step = Step(Kind.TOOL, "", "", 0, 0, 0, workflow=workflow, name=f"tool {n}")
        out.events.append(StepJudged(step, 0.0, 1.0))
    counters(out)
    counters.flush()
    calls = [s for family in registry.collect() for s in family.samples if s.name == "tripcoil_tool_calls_total"]
    workflows = {each.labels["workflow"] for each in calls}
    assert sum(each.value for each in calls) == 3001 and len(calls) <= 1000 + len(workflows)
    assert len(workflows) == 102 and "declared" in workflows and max(map(len, workflows)) == MAX_LENGTH


@pytest.mark.parametrize(
    ("statuses", "results"),
    [
        ([500, 429, 204], {"retried": 2, "sent": 1}),
        ([503, 503, 503], {"retried": 2, "failed": 1}),
        ([404], {"failed": 1}),
        ([307], {"failed": 1}),  # an incident goes nowhere but to the address that was set
    ],
)
async def test_the_webhook_retries_only_what_may_pass(statuses, results, deliveries):
    with receiving(lambda post, earlier: statuses[len(earlier)]) as (url, posts):
        sender = sending_to(url, deliveries)
        sender(tripped())
        await sender.close()
    assert (counted(deliveries), len(posts)) == (results, len(statuses))


async def test_a_dead_webhook_holds_a_bounded_queue_and_keeps_its_address_out_of_the_log(
    deliveries, monkeypatch, caplog
):
    monkeypatch.setattr(webhook, "MAX_WAITING", 5)
    sender = sending_to(f"http://127.0.0.1:{free_port()}/secret", deliveries)
    sender(tripped(8))
    await sender.close()
    assert counted(deliveries) == {"dropped": 3, "retried": 10, "failed": 5}
    assert "gave up" in caplog.text and "secret" not in caplog.text


async def test_the_next_start_sends_what_was_left_unless_it_is_stale(deliveries, monkeypatch, tmp_path):
    monkeypatch.setattr(webhook, "WAITS", (600,))
    monkeypatch.setattr(webhook, "LAST_CHANCE", 0.01)
    first = sending_to(f"http://127.0.0.1:{free_port()}", deliveries, tmp_path)
    first(tripped(2))
    await first.close()
    stale, fresh = tmp_path.iterdir()
    os.utime(stale, (0, 0))
    body = fresh.read_bytes()
    monkeypatch.setattr(webhook, "LAST_CHANCE", 30)
    with receiving() as (url, posts):
        await sending_to(url, deliveries, tmp_path).close()
    assert [(post.headers["webhook-id"], post.body) for post in posts] == [(fresh.stem, body)]
    assert not list(tmp_path.iterdir())


def test_a_crash_while_the_receiver_is_down_loses_no_incident(tmp_path):
    status = 503
    with (
        receiving(lambda post, earlier: status) as (url, posts),
        serving(tmp_path, policy="loops: {embeddings: null}", env={URL: url, SECRET: KEY}) as server,
    ):
        run = Run()
        for _ in range(3):
            run.tool("fetch", {"id": 7}, error="not found")
        server.export(run.take())
        eventually(lambda: posts)
        server.kill()
        status = 200
        server.start()
        eventually(lambda: posts[-1].status == 200)
    assert len({(post.headers["webhook-id"], post.body) for post in posts}) == 1


async def test_a_folder_that_cannot_be_written_costs_no_delivery(deliveries, tmp_path, caplog):
    (tmp_path / "a file").touch()
    with receiving() as (url, posts):
        sender = sending_to(url, deliveries, tmp_path / "a file" / "unsent")
        sender(tripped(2))
        await sender.close()
    assert (len(posts), caplog.text.count("a restart will lose")) == (2, 1)


def test_a_log_that_nobody_reads_drops_lines_instead_of_blocking(deliveries, monkeypatch):
    monkeypatch.setattr(trip_log, "MAX_WAITING", 10)
    reading, writing = os.pipe()
    log = trip_log.TripLog(writing, deliveries)
    log(tripped(2000))
    assert counted(deliveries)["dropped"] > 1000
    os.close(reading)
    log.close()
    os.close(writing)


def test_secrets_come_from_files_as_editors_save_them(tmp_path):
    (tmp_path / "url").write_bytes(b"\xef\xbb\xbfhttps://hooks.example/a \r\n\r\n")
    found = webhook_from({f"{URL}_FILE": str(tmp_path / "url"), SECRET: KEY})
    assert found == WebhookTarget("https://hooks.example/a", KEY.encode()) and "hooks" not in repr(found)
    assert webhook_from({URL: "", SECRET: ""}) is None


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        ({URL: "https://hooks.example/private"}, "needs a key"),
        ({URL: "https://hooks.example/private", SECRET: "whsec_???"}, "not base64"),
        ({URL: "hooks.example/private", SECRET: KEY}, "starts with http"),
        ({URL: "http://hooks.example:port/private", SECRET: KEY}, "starts with http"),
        ({f"{URL}_FILE": "no-such-file", SECRET: KEY}, "cannot read"),
        ({URL: "https://hooks.example/private", f"{URL}_FILE": "file"}, "not both"),
    ],
)
def test_bad_settings_name_the_cause_but_not_the_secret(environ, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        webhook_from(environ)
    assert "private" not in str(raised.value)
