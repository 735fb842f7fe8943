from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.generate.panels import bars, board, lines, number, ranking, states
from grafana.generate.queries import BAR, WORKFLOW, events, now, quantile, rate, series, top

ENFORCED = 'mode="enforce"'
HALTS = 'action=~"block|pause|stop"'


def dashboard() -> Dashboard:
    incidents = events("incidents_total", WORKFLOW, by="workflow, kind, rule")
    half_open, is_open = (now("breaker_state", f'state="{state}"', by="service") for state in ("half_open", "open"))
    tool_calls = events("tool_calls_total", WORKFLOW, by="workflow, tool")
    failed_calls = events("tool_calls_total", WORKFLOW, 'status="failed"', by="workflow, tool")
    rows = {
        "Is anything wrong?": [
            number(
                "Spans a second",
                "If this is empty or zero, tripcoil sees nothing, and the calm beside it means nothing.",
                rate("otlp_records_total"),
                "recps",
                empty="No collector",
            ),
            number(
                "Incidents",
                "Halted turns, outages and daily caps in the time range. Each is one webhook.",
                events("incidents_total", WORKFLOW),
                alarm=0.5,
            ),
            number(
                "Halts not obeyed",
                "A tool call ran after it was forbidden. That agent has no Guard, or lost its connection.",
                events("commands_disobeyed_total", WORKFLOW),
                alarm=0.5,
            ),
            number(
                "Services down",
                "Service breakers that are open or half-open now.",
                now("breaker_state", 'state!="closed"'),
                alarm=1,
            ),
            number(
                "Longest wait",
                "The session that has been blocked longest, on a service or a person. Approvals are in the console.",
                f"max({series('longest_block_seconds', WORKFLOW)})",
                "s",
                alarm=900,
                empty="None",
            ),
            number(
                "Spent",
                "On models and paid tools in the time range.",
                events("cost_usd_total", WORKFLOW),
                "currencyUSD",
            ),
        ],
        "Who, and why?": [
            ranking(
                "Incidents by workflow and rule",
                "Start here. The console has each session, its evidence, and the buttons to stop or release it.",
                {"Incidents": (top(incidents), "short")},
            ),
            ranking(
                "Halts in force now",
                "An override.* rule is an operator's doing. The workflow (none) means that it covers all.",
                {"Commands": (now("commands_in_force", WORKFLOW, HALTS, by="workflow, rule, action"), "short")},
            ),
            bars(
                "Trips by action",
                "Nudges with no blocks after them mean that agents recover by themselves.",
                {"{{action}}": events("trips_total", WORKFLOW, ENFORCED, by="action", over=BAR)},
            ),
            bars(
                "Halts by workflow",
                "A step up in one workflow often follows a change to its prompt, model or tools.",
                {"{{workflow}}": events("trips_total", WORKFLOW, ENFORCED, HALTS, by="workflow", over=BAR)},
            ),
            bars(
                "Blocked against failed",
                "Blocked sessions resume by themselves. Stopped turns failed, and are in the dead-letter queue.",
                {
                    "blocked": events("sessions_blocked_total", WORKFLOW, over=BAR),
                    "stopped": events("turns_stopped_total", WORKFLOW, over=BAR),
                },
            ),
        ],
        "Is it a service or a tool?": [
            states(
                "Service breakers",
                "Half-open means that the cooldown is over and one caller may probe.",
                "{{service}}",
                f"{half_open} + 2 * {is_open}",
                [("closed", "green"), ("half-open", "yellow"), ("open", "red")],
                width=12,
            ),
            lines(
                "Sessions waiting",
                "By cause: an outage, an approval, a rate limit, or a wait that went on too long (loop).",
                {"{{cause}}": now("blocked_sessions", WORKFLOW, by="cause")},
                "short",
                width=12,
            ),
            ranking(
                "Tools",
                "One tool that fails in every workflow is an outage. Declare it under `services` to give it a breaker.",
                {
                    "Failed": (f"{failed_calls} > 0", "short"),
                    "Calls": (f"{tool_calls} > 0", "short"),
                    "Failure rate": (f"({failed_calls} > 0) / {tool_calls}", "percentunit"),
                },
            ),
            lines(
                "Tool calls",
                "Refused calls were turned away by tripcoil and never ran.",
                {"{{status}}": rate("tool_calls_total", WORKFLOW, by="status")},
                "ops",
                width=12,
            ),
        ],
        "Is work getting done?": [
            lines(
                "Active sessions",
                "Sessions with a step in the last 5 minutes.",
                {"{{workflow}}": now("active_sessions", WORKFLOW, by="workflow")},
                "short",
            ),
            lines(
                "Time to progress, p95",
                "From one step that brought something new to the next.",
                {"{{workflow}}": quantile(0.95, "time_to_progress_seconds", WORKFLOW, by="workflow")},
                "s",
            ),
            bars(
                "Task outcomes",
                "As applications report them, in `tripcoil.outcome` or POST /v1/report.",
                {"{{outcome}}": events("tasks_total", WORKFLOW, by="outcome", over=BAR)},
            ),
        ],
        "What needed a person?": [
            bars(
                "Escalations",
                "Stopped turns whose fallback hands the work to a person.",
                {"{{workflow}}": events("escalations_total", WORKFLOW, by="workflow", over=BAR)},
            ),
            bars(
                "Overrides",
                "For all workflows. Routine resets and raised budgets mean that the policy is too tight.",
                {"{{kind}}": events("overrides_total", by="kind", over=BAR)},
            ),
            bars(
                "Duplicate writes prevented",
                "Repeats of a write that was committed or under way, which did not run.",
                {"{{tool}}": events("duplicate_writes_prevented_total", WORKFLOW, by="tool", over=BAR)},
            ),
        ],
    }
    return board("fleet", "Fleet", "Which agents are stuck or waiting, why, and whether they obey.", rows, hours=1)
