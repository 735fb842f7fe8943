"""A call goes ahead at once only if the whole check would have nothing to say of it."""

from hypothesis import given, settings
from hypothesis import strategies as st

import tripcoil
from tripcoil.detectors.admit import admit, resolve_tool
from tripcoil.detectors.budgets.ledger import Ledger, Totals
from tripcoil.detectors.budgets.reservations import Reservations
from tripcoil.detectors.policy import CompiledPolicy, Policy, Rules
from tripcoil.detectors.policy.schema import AgentLimits, Budgets, Limit, Shaping, TimeLimit, Tool, Workflow
from tripcoil.detectors.step import Kind, Step
from tripcoil.guard import sansio
from tripcoil.guard.admission import admit_tool_call
from tripcoil.guard.agent_context import AgentContext
from tripcoil.guard.tool_call import ToolCall
from tripcoil.guard.tools import ToolSpec

NOW = 1000.0
OF_A_TOOL = ("max_calls", "budget_usd")
ACCOUNTS = [per + owner for per in ("turn", "session") for owner in ("", "/agent:lead", "/tool:fetch")]
amounts = st.integers(0, 6).map(float)


@st.composite
def rules_with_one_limit(draw):
    """So that no limit hides behind another. Every kind that the policy has is drawn."""
    name = draw(st.sampled_from([*Budgets.__struct_fields__, *OF_A_TOOL, "allowed_tools"]))
    kind = TimeLimit if name in ("wall_clock", "no_progress", "queueing") else Limit
    per = draw(st.sampled_from(["step", "turn", "session"]))
    limit = {name: kind(**{draw(st.sampled_from(["soft", "hard"])): draw(amounts)}, per=per)}
    tool = Tool(cost_usd=draw(amounts), cost_usd_per_second=1.0, **limit if name in OF_A_TOOL else {})
    budgets = Budgets(**limit if name in Budgets.__struct_fields__ else {})
    whose = draw(st.sampled_from([{"budgets": budgets}, {"agents": {"lead": AgentLimits(budgets=budgets)}}]))
    allowed = [draw(st.sampled_from(["fetch", "other"]))] if name == "allowed_tools" else None
    workflow = Workflow(tools={"fetch": tool}, shaping=Shaping(write_weight=2.0), allowed_tools=allowed, **whose)
    return Rules(Policy(), workflow)


ledgers = st.builds(
    Ledger,
    accounts=amounts.map(lambda used: {name: Totals(*[used] * 8) for name in ACCOUNTS}),
    clock=st.sampled_from([0.0, NOW - 3, NOW, NOW + 3]),
    paused=st.booleans(),
    idle_seconds=amounts,
)


@settings(derandomize=True, deadline=None, max_examples=600)
@given(rules_with_one_limit(), ledgers, st.sampled_from([None, 1, 2]))
def test_terms_are_surely_met_only_where_no_limit_would_speak(rules, ledger, risk):
    resolved = resolve_tool(rules, "lead", "fetch", risk)
    call = Step(Kind.TOOL, "", "1", NOW, NOW, NOW, agent_name="lead", name="fetch", risk=risk)
    met, commands = resolved.surely_fits(ledger, NOW), admit(call, [], ledger, Reservations(), rules, NOW).triggered
    assert not (met and commands)
    assert met or commands or resolved.timed  # only time is overestimated


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["take", "drop", "check"]), st.integers(0, 5)), max_size=30))
def test_the_calls_that_still_run_count_and_no_others(moves):
    holds, taken, running = Reservations(), [], set()
    ledger = Ledger({"turn": Totals(steps=100.0)})
    for move, number in [*moves, ("check", 0)]:
        if move == "take":
            taken.append(holds.add(Totals(steps=float(number)), ("turn",)))
            running.add(taken[-1])
        elif move == "drop" and number < len(taken):
            holds.release(taken[number])
            running.discard(taken[number])
        elif move == "check":
            assert holds.added_to(ledger).accounts["turn"].steps == 100 + sum(each.estimate.steps for each in running)
            assert len(holds) == len(running)


def test_a_call_that_was_made_before_the_servers_policy_came_is_checked_under_it():
    engine = tripcoil.Guard()._engine
    engine.backend.starting = True
    call = ToolCall(AgentContext.open(engine, "s", "", "", "", 0.0), ToolSpec("refund", None), {"order": 1})
    # Meanwhile another thread's call has waited for the policy.
    engine.compiled = CompiledPolicy(Policy(workflows={"*": Workflow(tools={"refund": Tool(risk="R4")})}))
    engine.backend.starting = False
    sansio.run(admit_tool_call(call))
    assert call.is_claimed
