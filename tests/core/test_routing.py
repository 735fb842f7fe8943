"""Which session a step reaches, when its id is shared and its trace is all that ties it to the others."""

import random

import pytest

from tripcoil.detectors.session import SessionState, reroute
from tripcoil.detectors.session.routing import MAX_TRACES, MAX_WORKFLOWS, Traces
from tripcoil.detectors.step import Kind, Step


class Sessions(dict):
    def send(self, trace, service="shop", **labels):
        """The name of the session that takes the step."""
        step = Step(Kind.MODEL, trace, "span", 0, 0, 0, "17", workflow=service, service=service, **labels)
        while other := reroute(*self.setdefault(step.session, (SessionState(step.session, 0), Traces())), step):
            step = other
        self[step.session][0].identify(step)
        return step.session


@pytest.mark.parametrize(("label", "apart"), [("tenant", "17~bob"), ("user", "17~user:bob")])
def test_a_trace_stays_together_though_some_spans_name_nobody_or_a_default(label, apart):
    sessions = Sessions()
    for trace, first, name in [("a", "ann", "17"), ("b", "bob", apart)]:
        assert [sessions.send(trace, **{label: who}) for who in (first, "", "default")] == [name] * 3
    assert [sessions.send("c"), sessions.send("c", **{label: "bob"})] == ["17", apart]


def test_a_guards_labels_hold_even_within_one_trace():
    sessions = Sessions()
    assert [sessions.send("batch", user=user, turn=1.0) for user in "abca"] == ["17", "17~user:b", "17~user:c", "17"]


def test_a_service_that_has_shared_a_trace_stays_part_of_the_session():
    sessions = Sessions()
    sent = [("a", "shop"), ("a", "helper"), ("b", "helper"), ("c", "bank"), ("c", "vault"), ("d", "shop")]
    assert [sessions.send(*each) for each in sent] == ["17"] * 3 + ["17~workflow:bank"] * 2 + ["17"]
    assert [sessions.send("e", "early"), sessions.send("e"), sessions.send("f", "early")][1:] == ["17", "17"]


def test_a_guard_joins_by_the_trace_that_it_works_in():
    sessions = Sessions()
    assert [sessions.send("", service, guard_trace="a", turn=1.0) for service in ("shop", "helper")] == ["17", "17"]


@pytest.mark.parametrize("seed", range(10))
def test_interleaved_traces_each_reach_their_owners_session(seed):
    chance, sessions, names, begun = random.Random(seed), Sessions(), {}, set()
    owners = [tuple(chance.choice("abc") for _ in range(3)) for _ in range(40)]
    for trace in chance.choices(range(40), k=400):
        service, tenant, user = owner = owners[trace]
        labels = {} if trace in begun and chance.random() < 0.5 else {"tenant": tenant, "user": user}
        begun.add(trace)
        name = sessions.send(str(trace), service, **labels)
        assert names.setdefault(owner, name) == name
    assert len(set(names.values())) == len(names)


def test_what_it_remembers_is_bounded():
    sessions = Sessions()
    for number in range(1000):
        sessions.send(str(number), f"service-{number}")
    session, traces = sessions["17"]
    assert (len(traces.others), len(session.workflows)) == (MAX_TRACES, MAX_WORKFLOWS)
