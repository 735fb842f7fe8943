"""Spaces out one session's calls to a declared service that is limiting its rate."""

from xxhash import xxh3_64_intdigest

from tripcoil.detectors.command import Action, Scope
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.content import ErrorClass
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.waits import RATE_IS_LIMITED

FIRST_WAIT = 1.0
LONGEST_OWN_WAIT = 60.0
LONGEST_RETRY_AFTER = 3600.0
JITTER = 0.25


def back_off(streaks: dict[str, int], service: str, builder: CommandBuilder) -> None:
    """`streaks` counts each service's rate limits in a row."""
    step = builder.step
    if step.tool is None or step.tool.error_class is not ErrorClass.RATE_LIMIT:
        streaks.pop(service, None)
        return
    streak = streaks[service] = streaks.get(service, 0) + 1
    own = min(FIRST_WAIT * 2 ** min(streak - 1, 10), LONGEST_OWN_WAIT)
    # Derived from the step, so that sessions differ and judging it again gives the same wait.
    chance = xxh3_64_intdigest(f"{step.session}{step.span_id}{step.call_id}".encode()) / 2**64
    wait = max(own, min(step.tool.retry_after or 0.0, LONGEST_RETRY_AFTER)) * (1 + JITTER * chance)
    builder.issue(
        Action.PAUSE,
        Scope.TOOL,
        Rule.BACKOFF,
        ttl=wait,
        one_agent=False,
        call=None,
        service=service,
        reason=f"{service} is limiting the rate of calls; waiting {wait:.1f} s",
        message=f"{RATE_IS_LIMITED} Try again in {wait:.0f} seconds.",
        evidence={"wait": wait, "streak": streak, "retry_after": step.tool.retry_after},
    )
