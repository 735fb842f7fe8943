from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.generate.panels import bars, board, number, ranking
from grafana.generate.queries import BAR, RANGE, WORKFLOW, events, quantile, top
from tripcoil.streams.savings import METHOD

USD = "currencyUSD"
LIMITS = 'rule=~"(budget|cap|tenant|user)[.].*"'
SUCCESS = 'outcome="success"'


def dashboard() -> Dashboard:
    def spent(by: str = "", over: str = RANGE) -> str:
        return events("cost_usd_total", WORKFLOW, by=by, over=over)

    def saved(by: str = "") -> str:
        credited, withdrawn = (events(f"{name}_usd_total", WORKFLOW, by=by) for name in ("saved", "saved_withdrawn"))
        return f"clamp_min({credited} - {withdrawn}, 0)"

    def per_success(by: str = "") -> str:
        successes = f"({events('tasks_total', WORKFLOW, SUCCESS, by=by)} > 0)"
        reporting = f"{spent('workflow')} and {events('tasks_total', WORKFLOW, by='workflow')}"
        return f"sum by ({by}) ({reporting}) / {successes}"

    def per_session(histogram: str, unit: str) -> dict[str, tuple[str, str]]:
        shares = {"p99": 0.99, "p95": 0.95, "Median": 0.5}
        return {
            name: (f"{quantile(share, histogram, WORKFLOW, by='workflow', over=RANGE)} >= 0", unit)
            for name, share in shares.items()
        }

    read = events("tokens_total", WORKFLOW, 'type=~"input|cached"')
    cached = events("tokens_total", WORKFLOW, 'type="cached"')
    rows = {
        "In the time range": [
            number("Spent", "On models and paid tools.", spent(), USD),
            number("Last hour", "What the hour up to the end of the range cost.", spent(over="1h"), USD),
            number(
                "Cost per successful task",
                "All spend of the workflows that report outcomes, failed work included, over their successes.",
                per_success(),
                USD,
                empty="No outcomes",
            ),
            number("Tokens", "Input, cached and output.", events("tokens_total", WORKFLOW)),
            number("Read from cache", "The share of input tokens.", f"{cached} / ({read} > 0)", "percentunit"),
            number(
                "Estimated calls",
                "Charged an estimate, for lack of a price or of usage. Give their models `prices` in the policy.",
                events("unpriced_calls_total", WORKFLOW),
                alarm=0.5,
            ),
        ],
        "What did halts save?": [
            number("Saved by halts", f"A cautious estimate. {METHOD}", saved(), USD).span(12),
            number(
                "Spent after halts",
                "Real spend of agents that ignored a halt. Give them a Guard or a hook.",
                events("ignored_usd_total", WORKFLOW),
                USD,
            ).span(12),
        ],
        "Where does it go?": [
            bars("Spend by workflow", "Per bar.", {"{{workflow}}": spent("workflow", BAR)}, USD),
            bars("Spend by model", "Per bar. A paid tool is tool:NAME.", {"{{model}}": spent("model", BAR)}, USD),
            bars(
                "Tokens by type",
                "Input that grows faster than output means longer and longer transcripts.",
                {"{{type}}": events("tokens_total", WORKFLOW, by="type", over=BAR)},
            ),
            ranking(
                "Workflows",
                "Spend by tenant and user is in the console, since metrics carry no such ids.",
                {
                    "Spent": (spent("workflow"), USD),
                    "Successes": (events("tasks_total", WORKFLOW, SUCCESS, by="workflow"), "short"),
                    "Per success": (per_success("workflow"), USD),
                    "Saved (estimate)": (saved("workflow"), USD),
                    "Spent after halts": (events("ignored_usd_total", WORKFLOW, by="workflow"), USD),
                },
            ),
            ranking(
                "Models",
                "A model with tokens and no spend has no known price.",
                {
                    "Spent": (spent("model"), USD),
                    "Tokens": (events("tokens_total", WORKFLOW, by="model"), "short"),
                    "Estimated calls": (events("unpriced_calls_total", WORKFLOW, by="model"), "short"),
                },
            ),
        ],
        "What does a session take?": [
            ranking(
                "Cost per session",
                "Sessions that ended in the range, estimated from buckets. A hard limit belongs well above p99.",
                per_session("session_cost_usd", USD),
                width=8,
            ),
            ranking(
                "Tokens per session",
                "A session ends with its outcome, or after 10 quiet minutes.",
                per_session("session_tokens", "short"),
                width=8,
            ),
            ranking("Steps per session", "Model and tool calls.", per_session("session_steps", "short"), width=8),
        ],
        "Which limits are hit?": [
            bars(
                "Limits reached",
                "A soft limit degrades; a hard one blocks or stops.",
                {"{{action}}": events("trips_total", WORKFLOW, LIMITS, 'mode="enforce"', by="action", over=BAR)},
                width=12,
            ),
            ranking(
                "Limits by workflow",
                "cap.* are the built-in backstops; tenant.* and user.* are daily and monthly caps.",
                {"Trips": (top(events("trips_total", WORKFLOW, LIMITS, by="workflow, rule, action, mode")), "short")},
            ),
        ],
    }
    return board("cost", "Cost and budgets", "What agents spend, on what, and which limits they reach.", rows, hours=24)
