"""Daily and monthly caps on a tenant or a user, over all of their sessions."""

from calendar import monthrange
from typing import Literal

from msgspec import Struct

from tripcoil.detectors.budgets.limits import ROUNDING
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.command_builder import CommandBuilder, as_datetime, command_id
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.schema import Limit
from tripcoil.detectors.step import Step

DAY = 86400
MAX_SESSIONS = 4096
REMEMBERED_FOR = 120.0  # seconds at least, however soon sessions expire, since a failover sends records again
Payer = Literal["tenant", "user"]


class DailyUsage(Struct, array_like=True, tag="usage"):
    """A session's running totals for one day, so that a record that comes twice adds nothing."""

    payer: Payer
    session: int  # a hash
    day: int
    totals: tuple[float, float]  # tokens and dollars
    previous: tuple[float, float]  # the totals last sent, for when the payer no longer remembers the session
    step: Step


class DailySpend(Struct, tag="daily"):
    day: int = 0
    tokens: float = 0.0
    cost_usd: float = 0.0
    sessions: dict[int, tuple[float, float]] = {}  # the totals of the most recently active, to detect a repeated record
    issued: list[str] = []
    waived_until: float = 0.0
    swept: float = 0.0  # when `sessions` was last cut down
    heard: int = MAX_SESSIONS  # records since then
    earlier: tuple[float, float] = (0.0, 0.0)  # tokens and dollars of the month's days before this one


def month_of(day: int) -> range:
    """The days of its calendar month, in UTC."""
    date = as_datetime(day * DAY)
    first = day - date.day + 1
    return range(first, first + monthrange(date.year, date.month)[1])


def add_usage(spend: DailySpend, usage: DailyUsage, compiled: CompiledPolicy) -> list[Command]:
    if usage.day < spend.day:
        return []
    if usage.day > spend.day:
        spend.earlier = spend.earlier[0] + spend.tokens, spend.earlier[1] + spend.cost_usd
        if spend.day not in month_of(usage.day):
            spend.earlier, spend.issued = (0.0, 0.0), []
        spend.day, spend.tokens, spend.cost_usd, spend.sessions = usage.day, 0.0, 0.0, {}
    tokens, cost_usd = spend.sessions.pop(usage.session, usage.previous)
    # Lower totals are out of date, unless they replace an estimate. Zero means that the session has moved.
    may_fall = not any(usage.totals) or usage.step.estimated_calls < 0 or usage.step.estimated_tokens < 0
    totals = spend.sessions[usage.session] = usage.totals if may_fall else max(usage.totals, (tokens, cost_usd))
    _forget_oldest(spend, usage.step.received, max(compiled.policy.retention.idle_sessions, REMEMBERED_FOR))
    spend.tokens += totals[0] - tokens
    spend.cost_usd += totals[1] - cost_usd
    return _check_caps(spend, usage, compiled) if usage.step.received >= spend.waived_until else []


def waive(spend: DailySpend, until: float) -> None:
    spend.issued, spend.waived_until = [], until


def _forget_oldest(spend: DailySpend, now: float, lifetime: float) -> None:
    """Drops expired sessions, which would otherwise grow memory and every checkpoint all day."""
    spend.heard += 1
    if now - spend.swept > lifetime:
        spend.sessions = dict(list(spend.sessions.items())[-spend.heard :])
        spend.swept, spend.heard = now, 0
    if len(spend.sessions) > MAX_SESSIONS:
        del spend.sessions[next(iter(spend.sessions))]


def _check_caps(spend: DailySpend, usage: DailyUsage, compiled: CompiledPolicy) -> list[Command]:
    name: str = getattr(usage.step, usage.payer)
    caps = compiled.caps_for(usage.payer, name)
    if caps is None:
        return []
    # A cap covers every workflow, so the mode is not that of the one workflow that happened to pass it.
    builder = CommandBuilder(usage.step, compiled.fleet_rules, [])
    for key, limit, used in (
        ("daily_tokens", caps.daily_tokens, spend.tokens),
        ("daily_cost_usd", caps.daily_cost_usd, spend.cost_usd),
        ("monthly_tokens", caps.monthly_tokens, spend.earlier[0] + spend.tokens),
        ("monthly_cost_usd", caps.monthly_cost_usd, spend.earlier[1] + spend.cost_usd),
    ):
        if limit:
            _check_cap(spend, usage.payer, key, limit, used, builder)
    return builder.commands


def _check_cap(spend: DailySpend, payer: Payer, key: str, limit: Limit, used: float, builder: CommandBuilder) -> None:
    if limit.hard is not None and used > limit.hard + ROUNDING:
        action, bound, advice = Action.STOP, limit.hard, "used up. Stop now"
    elif limit.soft is not None and used > limit.soft + ROUNDING:
        action, bound, advice = Action.DEGRADE, limit.soft, "running low. Finish soon"
    else:
        return
    name, rule = getattr(builder.step, payer), f"{payer}.{key}"
    is_monthly = key.startswith("monthly")
    days, period = (month_of(spend.day), "this month") if is_monthly else (range(spend.day, spend.day + 1), "today")
    identity = command_id(rule, name, days.start, action, bound, spend.waived_until, builder.rules.mode_of(rule))
    if identity in spend.issued:
        return
    spend.issued.append(identity)
    command = builder.issue(
        action,
        Scope(payer),
        rule,
        ttl=days.stop * DAY - builder.step.received,
        one_agent=False,
        reason=f"{payer} {name} reached {used:,.6g} {period}, past its {key} of {bound:,.6g}",
        message=f"{period.capitalize()}'s budget for this {payer} is {advice}, and say what is left undone.",
        evidence={"used": used, "limit": bound},
    )
    command.id = identity  # the same whichever session's step passes the cap
