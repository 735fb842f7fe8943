"""Runs under a policy. Each says which commands it triggers, and which calls are refused if the agent asks first."""

STORIES = []
SERVICES = {"payments": {"tools": ["charge"], "failures": 3, "cooldown": "10m"}}


def under(**workflow):
    """The story has a workflow of its own. It escalates, so that a stopped agent gets no last model call."""

    def register(story):
        story.policy = {"fallback": "escalate", **workflow}
        STORIES.append(story)
        return story

    return register


def begin(s, reads=0):
    s.user(f"Look into {s.text(1)}.")
    s.say("", asked=("read_file",))
    for _ in range(reads):
        s.read()


@under(budgets={"steps": 3})
def steps_exactly_met(s):
    begin(s, reads=3)
    s.say("Done.")


@under(budgets={"steps": 3})
def steps_passed(s):
    begin(s, reads=4)
    s.is_refused("budget.steps", "stop")


@under(budgets={"model_calls": 2})
def model_calls_passed(s):
    for _ in range(3):
        s.say(s.text(1), asked=("read_file",))
    s.is_refused("budget.model_calls", "stop")


@under(budgets={"tokens": 1000})
def tokens_passed(s):
    begin(s, reads=1)
    s.tokens = (900, 50)
    s.say("Done.")
    s.is_refused("budget.tokens", "stop")


@under(budgets={"cost_usd": 0.25})
def dollars_passed(s):
    s.tokens = (1_000_000, 0)  # $0.15
    begin(s, reads=1)
    s.say("Done.")
    s.is_refused("budget.cost_usd", "stop")


@under(budgets={"writes": 1}, tools={"edit": {"risk": "R2"}})
def writes_passed(s):
    begin(s)
    s.read("edit")
    s.read("edit")
    s.is_refused("budget.writes", "block")
    s.read()


@under(budgets={"steps": 5}, tools={"edit": {"risk": "R2"}}, shaping={"write_weight": 3})
def a_write_weighs_three_steps(s):
    begin(s)
    s.read("edit")
    s.read("edit")
    s.is_refused("budget.steps", "stop")


@under(budgets={"wall_clock": "60s"})
def wall_clock_passed(s):
    begin(s)
    s.read(took=100)
    s.triggers("budget.wall_clock", "stop")


@under(budgets={"no_progress": "60s"})
def no_progress_passed(s):
    begin(s)
    s.tool("status", {}, "pending")
    s.tool("status", {}, "pending", took=100)
    s.triggers("budget.no_progress", "stop")


@under(budgets={"queueing": "10s"})
def queueing_passed(s):
    begin(s)
    s.read(queued=6.0)
    s.read(queued=6.0)
    s.triggers("budget.queueing", "stop")


@under(budgets={"fan_out": 2})
def fan_out_passed(s):
    begin(s)
    s.read(agent="first")
    s.read(agent="second")
    s.triggers("budget.fan_out", "stop")


@under(tools={"search": {"max_calls": 2}})
def a_tools_calls_passed(s):
    begin(s)
    for _ in range(3):
        s.read("search")
    s.is_refused("budget.max_calls", "block")
    s.read()


@under(tools={"enrich": {"cost_usd": 0.4, "budget_usd": 1}})
def a_tools_dollars_passed(s):
    begin(s)
    for _ in range(3):
        s.read("enrich")
    s.is_refused("budget.budget_usd", "block")


@under(budgets={"steps": {"soft": 2, "hard": 4}})
def soft_limit_then_hard(s):
    begin(s, reads=3)
    s.triggers("budget.steps", "degrade")
    s.read()
    s.read()
    s.is_refused("budget.steps", "stop")


@under(allowed_tools=["read_*"])
def tool_not_allowed(s):
    begin(s, reads=1)
    s.read("delete_file")
    s.is_refused("budget.allowed_tools", "block")
    s.read()


@under(mode="shadow", budgets={"steps": 2})
def shadow_mode_refuses_nothing(s):
    begin(s, reads=3)
    s.triggers("budget.steps", "(stop)")
    s.read()


@under(mode="soft", budgets={"steps": {"soft": 1, "hard": 2}})
def soft_mode_only_advises(s):
    begin(s, reads=2)
    s.triggers("budget.steps", "degrade")
    s.read()
    s.triggers("budget.steps", "(stop)")


@under(budgets={"steps": 2})
def a_new_turn_lifts_a_turns_stop(s):
    begin(s, reads=3)
    s.is_refused("budget.steps", "stop")
    begin(s, reads=2)


@under(budgets={"steps": {"hard": 3, "per": "session"}})
def a_sessions_limit_spans_turns(s):
    begin(s, reads=2)
    begin(s, reads=2)
    s.is_refused("budget.steps", "stop")
    begin(s, reads=1)
    s.is_refused("budget.steps", "stop")


@under(budgets={"steps": 3})
def sub_agents_spend_from_one_budget(s):
    begin(s, reads=1)
    for agent in ("first", "second", "first"):
        s.read(agent=agent)
    s.is_refused("budget.steps", "stop")
    s.read(agent="second")
    s.is_refused("budget.steps")


@under(agents={"verifier": {"budgets": {"steps": 1}}})
def a_sub_agents_limit_halts_only_it(s):
    begin(s)
    s.read(agent="verifier")
    s.read(agent="verifier")
    s.is_refused("budget.steps", "stop")
    s.read()


@under(budgets={"steps": 5})
def calls_in_flight_within_a_limit(s):
    begin(s)
    with s.in_flight_together():
        for _ in range(5):
            s.read()


@under(budgets={"steps": 2})
def calls_in_flight_past_a_limit(s):
    begin(s)
    with s.in_flight_together():
        for number in range(5):
            s.read()
            if number >= 2:
                s.is_refused("budget.steps", "stop" if number == 2 else None)


@under(tools={"mail": {"risk": "R3"}})
def different_writes(s):
    begin(s)
    for to in ("ann", "bob"):
        s.tool("mail", {"to": to}, f"sent to {to}")


@under(tools={"mail": {"risk": "R3"}})
def a_write_repeated(s):
    begin(s)
    for _ in range(2):
        s.tool("mail", {"to": "ann"}, "sent")
    s.is_refused("risk.duplicate", "block")


@under(tools={"door": {"risk": "R3"}})
def a_write_asked_for_again_in_a_later_turn(s):
    for state in ("locked", "unlocked", "locked"):
        begin(s)
        s.tool("door", {"state": state}, state)


@under(tools={"refund": {"risk": "R4"}})
def a_second_r4_action(s):
    begin(s)
    for order in ("A", "B"):
        s.tool("refund", {"order": order}, f"refunded {order}")
    s.is_refused("risk.r4_limit", "pause")


@under(tools={"mail": {"risk": "R3", "approval": "required"}})
def a_write_waits_for_approval(s):
    begin(s)
    s.tool("mail", {"to": "ann"}, "sent")
    s.is_refused("risk.approval", "pause")


@under(tools={"mail": {"risk": "R3", "approval": "required"}})
def an_approved_write_runs(s):
    a_write_waits_for_approval(s)
    s.override("approve")
    s.tool("mail", {"to": "ann"}, "sent")


@under()
def killed_and_reset(s):
    begin(s, reads=1)
    s.override("kill")
    s.read()
    s.is_refused("override.kill")
    begin(s)
    s.is_refused("override.kill")
    s.override("reset")
    s.read()


@under(budgets={"steps": 2})
def a_budget_raised_and_passed_again(s):
    begin(s, reads=3)
    s.is_refused("budget.steps", "stop")
    s.override("raise_budget", budgets={"steps": 2})
    for _ in range(3):
        s.read()
    s.is_refused("budget.steps", "stop")


@under(tools={"charge": {"loops": False}})
def a_service_breaks(s):
    begin(s)
    for _ in range(3):
        s.tool("charge", {"order": s.word()}, "503 Service Unavailable", failed=True)
    s.triggers("service.breaker", "pause")
    s.read("charge")
    s.is_refused("service.breaker")
    s.read()
