from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.generate.panels import bars, board, number, ranking
from grafana.generate.queries import BAR, RANGE, WORKFLOW, events, top

SHADOW, ENFORCE = 'mode="shadow"', 'mode="enforce"'
HALTS, WARNINGS = 'action=~"block|pause|stop"', 'action=~"nudge|degrade"'


def dashboard() -> Dashboard:
    def trips(*matchers: str, by: str = "", over: str = RANGE) -> str:
        return events("trips_total", WORKFLOW, *matchers, by=by, over=over)

    rule = "workflow, rule"
    steps = events("steps_total", WORKFLOW, by="workflow")
    rows = {
        "Shadow against enforce": [
            number("Would have halted", "Halts that were only recorded.", trips(SHADOW, HALTS)),
            number("Would have warned", "Nudges and degrades that were only recorded.", trips(SHADOW, WARNINGS)),
            number("Halted", "Blocks, pauses and stops sent to agents.", trips(ENFORCE, HALTS)),
            number("Warned", "Nudges and degrades sent to agents.", trips(ENFORCE, WARNINGS)),
            number(
                "Undone by an operator",
                "Resets, lifts and raised budgets in all workflows: the best sign of false alarms.",
                events("overrides_total", 'kind=~"reset|lift|raise_budget"'),
            ),
            number("Acknowledged", "Commands that agents say they obeyed.", events("commands_acknowledged_total")),
        ],
        "Is a rule ready to enforce?": [
            ranking(
                "Rules",
                "A shadowed agent is never stopped, so it triggers more halts than it would under enforcement. "
                "Read a few of its sessions in the console before you enforce a rule.",
                {
                    "Would have halted": (trips(SHADOW, HALTS, by=rule), "short"),
                    "Per 1,000 steps": (
                        f"1000 * {trips(SHADOW, HALTS, by=rule)} / on (workflow) group_left () ({steps} > 0)",
                        "none",
                    ),
                    "Would have warned": (trips(SHADOW, WARNINGS, by=rule), "short"),
                    "Halted": (trips(ENFORCE, HALTS, by=rule), "short"),
                    "Warned": (trips(ENFORCE, WARNINGS, by=rule), "short"),
                },
                width=24,
            ),
            bars("Halts by mode", "Watch this as you promote a rule.", {"{{mode}}": trips(HALTS, by="mode", over=BAR)}),
            bars("Shadow trips by rule", "Recorded only.", {"{{rule}}": trips(SHADOW, by="rule", over=BAR)}),
            bars("Enforced trips by rule", "Sent to agents.", {"{{rule}}": trips(ENFORCE, by="rule", over=BAR)}),
        ],
        "What happens after a trip?": [
            ranking(
                "Stopped turns",
                "By the rule that ended them and the fallback that followed.",
                {"Turns": (top(events("turns_stopped_total", WORKFLOW, by="workflow, rule, fallback")), "short")},
                width=8,
            ),
            ranking(
                "Halts not obeyed",
                "These workflows are watched but not protected: give them a Guard, or have them call POST /v1/check.",
                {"Halts": (top(events("commands_disobeyed_total", WORKFLOW, by=rule)), "short")},
                width=8,
            ),
            ranking(
                "Caught first by a Guard",
                "Trips that a Guard's own steps triggered. They are among the trips in the other panels too.",
                {"Trips": (top(events("guard_trips_total", WORKFLOW, by="workflow, rule, action")), "short")},
                width=8,
            ),
        ],
    }
    return board("detectors", "Detectors", "What each rule does, and would do if it were enforced.", rows, hours=24)
