"""Whose turn it is in a partition that is behind, and who is refused."""

import msgspec
import pytest
from aiokafka import OffsetAndMetadata, TopicPartition

from tripcoil.detectors.guard_matching import REPORT
from tripcoil.detectors.step import Kind, Step
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.backpressure import QUIET_STEPS, STALE_AFTER, UNREAD_BYTES_A_STEP, Backpressure
from tripcoil.streams.kafka.fair_queue import BUSY, FairQueue
from tripcoil.streams.kafka.formats import OutgoingRecord
from tripcoil.streams.kafka.overload import BacklogMonitor, BacklogReport
from tripcoil.streams.stage import SESSIONS, ControlRecord, Outbox

BOUND, STARTED = 1000, 100.0
CONNECTION = KafkaConnection(servers=(), max_backlog=BOUND)


def step(session, tenant, received=STARTED, **fields):
    return Step(Kind.TOOL, f"trace of {session}", "", 0, 0, received, session, tenant=tenant, **fields)


def one_session(count, **fields):
    return [step("runaway", "acme", **fields)] * count


def many_sessions(count, tenant="acme", **fields):
    return [step(f"{tenant}-{number}", tenant, **fields) for number in range(count)]


class Partition:
    def __init__(self, *steps):
        self.queue, self.backlog = FairQueue(), BacklogMonitor(BOUND, STARTED, 0)
        self.add(steps)

    def add(self, steps):
        for first in range(0, len(steps), 100):
            items = [(each.session, each) for each in steps[first : first + 100]]
            self.queue.add(first, items)
            self.backlog.queued(items)

    def judge(self, steps):
        taken = self.queue.take(steps)
        self.backlog.judged(self.queue)
        return [entry.key for entry in taken]

    def accepted(self, *steps, age=0.0):
        """The sessions that a collector takes from one request, once it has had this partition's report."""
        backpressure, out = Backpressure(CONNECTION, 1), Outbox()
        backpressure.take_reports(committed(BacklogReport(STARTED, 0, self.backlog.refused(self.queue))), STARTED + age)
        out.send_steps(list(steps))
        objection = backpressure.withhold(out)
        assert bool(objection) == (len(out.forwards) < len(steps))
        return {each.session for *_, each in out.forwards}


def committed(report):
    metadata = msgspec.json.encode(report).decode()
    assert len(metadata) < 4096
    return {TopicPartition(CONNECTION.topic(SESSIONS), 0): OffsetAndMetadata(0, metadata)}


def test_a_quiet_session_overtakes_another_tenants_flood():
    assert "quiet" in Partition(*many_sessions(3000), step("quiet", "other")).judge(5)


def test_a_quiet_session_overtakes_a_runaway_of_its_own_tenant():
    assert "quiet" in Partition(*one_session(3000), step("quiet", "acme")).judge(BUSY + 100)


def test_a_tenant_gets_no_more_by_having_many_busy_sessions():
    busy = [each for each in many_sessions(10) for _ in range(2 * BUSY)]
    judged = Partition(*busy, *many_sessions(500, "other")).judge(1700)
    assert sum(key.startswith("other") for key in judged) == 500


def test_a_session_keeps_its_order_when_only_some_steps_name_its_tenant():
    partition = Partition(*many_sessions(200), step("mixed", "acme"))
    partition.queue.add(999, [("mixed", step("mixed", ""))])
    assert [entry.offset for entry in partition.queue.take(999) if entry.key == "mixed"] == [200, 999]
    assert (partition.queue.steps, partition.queue.queues) == (0, {})


def test_only_the_longest_queue_is_refused_and_only_past_the_bound():
    asking = step("new", "acme"), step("quiet", "other"), step("runaway", "acme")
    assert Partition(*many_sessions(BOUND)).accepted(*asking) == {"new", "quiet", "runaway"}
    assert Partition(*many_sessions(BOUND), *many_sessions(400, "other")).accepted(*asking) == {"quiet"}
    assert Partition(*one_session(BOUND + 1)).accepted(*asking) == {"new", "quiet"}


def test_a_runaway_is_known_by_its_trace_where_the_linker_names_its_session():
    unnamed = step("runaway", "acme", link="a link")
    unnamed.session = unnamed.trace_id
    assert Partition(*one_session(BOUND + 1)).accepted(unnamed) == set()


def test_a_runaway_is_refused_in_a_new_trace_too_but_its_checks_are_not():
    partition, in_new_trace = Partition(*one_session(BOUND + 1)), step("runaway", "acme", link="new")
    in_new_trace.trace_id = "new"
    assert partition.accepted(in_new_trace) == set()
    assert partition.accepted(step("runaway", "acme", source=REPORT)) == {"runaway"}


def test_refusal_ends_when_the_queue_is_shorter_or_its_processor_has_gone():
    partition, asking = Partition(*many_sessions(BOUND + 50)), step("new", "acme")
    assert partition.accepted(asking) == set()
    assert partition.accepted(asking, age=STALE_AFTER) == {"new"}
    partition.judge(50)
    assert partition.accepted(asking) == {"new"}


def test_a_backlog_from_before_the_start_refuses_nobody_while_it_shrinks():
    partition, asking = Partition(*one_session(5 * BOUND, received=STARTED - 1)), step("runaway", "acme")
    for _ in range(8):
        partition.add(one_session(BOUND // 2))
        assert partition.accepted(asking)
        partition.judge(BOUND)
    partition.add(one_session(BOUND + 1))
    assert not partition.accepted(asking)


@pytest.mark.parametrize(("later", "refused"), [(-60, False), (5, False), (20, True)])
def test_a_backlog_that_cannot_even_be_read_counts_once_it_grows(later, refused):
    partition = Partition(*one_session(3 * BOUND, received=STARTED - 1))
    partition.backlog.left_unread(600)
    partition.backlog.left_unread(600 + later)
    assert partition.accepted(step("runaway", "acme")) == (set() if refused else {"runaway"})


def test_a_report_of_very_many_senders_fits_the_brokers_limit():
    partition = Partition(*(step(f"s{number}", f"t{number}") for number in range(2 * BOUND)))
    assert partition.accepted(step("s0", "t0")) == set()


def test_a_session_that_might_not_know_a_repeat_waits_with_a_refused_request():
    lively = [step("lively", "other")] * (QUIET_STEPS + 1)
    partition = Partition(*many_sessions(BOUND + 1))
    assert partition.accepted(*lively) == {"lively"}
    assert partition.accepted(*lively, step("new", "acme"), step("quiet", "other")) == {"quiet"}


def test_what_nobody_reads_is_bounded_but_an_operator_still_gets_through():
    backpressure, out, order = Backpressure(CONNECTION, 1), Outbox(), (SESSIONS, "s", ControlRecord(None))
    backpressure.note_written([OutgoingRecord(SESSIONS, bytes(UNREAD_BYTES_A_STEP))] * (BOUND + 1), range(BOUND + 1))
    for read, refused in [(0, True), (BOUND // 10, False)]:
        out.forwards = [order, (SESSIONS, "s", step("s", "acme"))]
        backpressure.take_reports(committed(BacklogReport(STARTED, read)), STARTED)
        assert bool(backpressure.withhold(out)) == refused
        assert (out.forwards == [order]) == refused
