import pytest
from hypothesis import given
from hypothesis import strategies as st

from tripcoil.detectors.active_commands import ActiveCommands, Call, instance_of, signatures
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.command_builder import as_datetime, release
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.step import Kind, Step

FETCH = Call("s", "billing", "acme", "u1", "lead", "fetch", signatures("fetch", {"id": "INV-7"}), risk=1)
MODEL = Call("s", "billing", "acme", "u1", "lead")


def command(scope, id="c", action="block", rule="repeat", **fields):
    times = {"step_time": as_datetime(0), "expires_at": as_datetime(100)}
    return Command(id=id, action=Action(action), scope=Scope(scope), rule=rule, reason="", **times, **fields)


@pytest.mark.parametrize(
    ("made", "covers_fetch", "covers_model"),
    [
        (command("call", session="s", tool="fetch", call=call_signature("fetch", {"id": "INV-7"})), True, False),
        (command("call", session="s", tool="fetch", call=call_signature("fetch", "INV-7")), True, False),
        (command("call", session="s", tool="fetch", call=call_signature("fetch", {"id": "INV-8"})), False, False),
        (command("tool", session="s", tool="*"), False, False),  # a tool's name from a trace is no glob
        (command("tool", rule="override.disable", tool="fe*"), True, False),
        (command("tool", rule="override.disable", risk=3), False, False),
        (command("tool", rule="override.disable", tool="fetch", tenant="other"), False, False),
        (command("turn", session="s", agent="lead"), True, True),
        (command("turn", session="s", agent="helper"), False, False),
        (command("session", session="other"), False, False),
        (command("session", session="s", shadow=True), False, False),
        (command("workflow", workflow="bill*"), True, True),
        (command("workflow", workflow="billing"), True, True),
        (command("workflow", workflow="bill"), False, False),
        (command("session", rule="override.kill", session="s", tenant="other"), False, False),
        (command("user", user="u1"), True, True),
        (command("tenant", session="other", tenant="acme"), True, True),
        (command("user", session="s", user="u2"), False, False),
        (command("service", session="other", evidence={"tools": ["fetch"]}), True, False),
        (command("all"), True, True),
    ],
)
def test_what_a_command_covers(made, covers_fetch, covers_model):
    active = ActiveCommands()
    active.add(made)
    assert [bool(active.covering(call, 1)) for call in (FETCH, MODEL)] == [covers_fetch, covers_model]
    assert active.covering(FETCH, 100) == []
    assert active.aims_at(["a trace", "s"], "billing", "acme", "u1") or not (covers_fetch or covers_model)


def test_commands_for_others_do_not_aim_at_a_call():
    active = ActiveCommands()
    for scope in ("session", "workflow", "tenant", "user"):
        active.add(command(scope, scope, **{scope: "other"}))
    assert not active.aims_at(["s"], "billing", "acme", "u1")


COMMANDS = [command("session", name, session="s") for name in "abc"]


@given(st.lists(st.sampled_from([*COMMANDS, *(release(each, 1, "") for each in COMMANDS)])))
def test_order_and_repeats_do_not_matter_and_expiry_frees_everything(commands):
    active = ActiveCommands()
    for each in commands:
        active.add(each)
    expected = {each.id for each in commands if not each.releases} - {each.releases for each in commands}
    assert {each.id for each in active.covering(FETCH, 2)} == expected
    active.expire(100)
    assert vars(active) == vars(ActiveCommands())


def test_a_loops_halt_is_for_the_instance_that_drew_it_and_a_limits_for_all_of_that_name():
    one, other = (Step(Kind.TOOL, "", "", 0, 0, 0, "s", agent=each, agent_name="helper", name="f") for each in "ab")
    for rule, covers_the_sibling in (("repeat", False), ("budget.steps", True)):
        active, stop = ActiveCommands(), command("turn", action="stop", rule=rule, session="s", agent="helper")
        active.add(stop, instance_of(stop, one))
        assert active.covering(Call.of(one), 0) == [stop]
        assert bool(active.covering(Call.of(other), 0)) is covers_the_sibling
