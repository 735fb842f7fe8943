"""Daily caps on a tenant or a user, over all of their sessions."""

from typing import Literal

from msgspec import Struct

from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.issuer import Issuer, command_id
from tripcoil.detectors.policy import Rulebook, best_match
from tripcoil.detectors.step import Step

DAY = 86400
MAX_SESSIONS = 4096


class Usage(Struct, array_like=True, tag="usage"):
    """A session's running totals for one day, so that a record that comes twice adds nothing."""

    payer: Literal["tenant", "user"]
    session: int  # a hash
    day: int
    totals: tuple[float, float]  # tokens and dollars
    previous: tuple[float, float]  # the totals last sent, for when the payer no longer remembers the session
    step: Step


class DailySpend(Struct, tag="daily"):
    day: int = 0
    tokens: float = 0.0
    cost_usd: float = 0.0
    sessions: dict[int, tuple[float, float]] = {}  # the most recently active
    issued: list[str] = []
    waived_until: float = 0.0


def add_usage(spend: DailySpend, usage: Usage, book: Rulebook) -> list[Command]:
    if usage.day < spend.day:
        return []
    if usage.day > spend.day:
        spend.day, spend.tokens, spend.cost_usd, spend.sessions, spend.issued = usage.day, 0.0, 0.0, {}, []
    tokens, cost_usd = spend.sessions.pop(usage.session, usage.previous)
    # Totals only rise, so lower ones are old news. Zero is the word that the session has moved.
    totals = spend.sessions[usage.session] = max(usage.totals, (tokens, cost_usd)) if any(usage.totals) else (0.0, 0.0)
    if len(spend.sessions) > MAX_SESSIONS:
        del spend.sessions[next(iter(spend.sessions))]
    spend.tokens += totals[0] - tokens
    spend.cost_usd += totals[1] - cost_usd
    return _check_caps(spend, usage, book) if usage.step.received >= spend.waived_until else []


def waive(spend: DailySpend, until: float) -> None:
    spend.issued, spend.waived_until = [], until


def _check_caps(spend: DailySpend, usage: Usage, book: Rulebook) -> list[Command]:
    step, payer = usage.step, usage.payer
    name: str = getattr(step, payer)
    caps = best_match(book.policy.tenants if payer == "tenant" else book.policy.users, name)
    if caps is None:
        return []
    # A cap covers every workflow, so the mode is not that of the one workflow that happened to pass it.
    issuer = Issuer(step, book.fleet_rules, [])
    for key, limit, used in [
        ("daily_tokens", caps.daily_tokens, spend.tokens),
        ("daily_cost_usd", caps.daily_cost_usd, spend.cost_usd),
    ]:
        if limit is None:
            continue
        rule = f"{payer}.{key}"
        for action, bound in [(Action.STOP, limit.hard), (Action.DEGRADE, limit.soft)]:
            if bound is None or used <= bound + 1e-9:
                continue
            identity = command_id(rule, name, spend.day, action, bound, spend.waived_until, issuer.rules.mode_of(rule))
            if identity not in spend.issued:
                spend.issued.append(identity)
                advice = "used up. Stop now" if action is Action.STOP else "running low. Finish soon"
                issuer.issue(
                    action,
                    Scope(payer),
                    rule,
                    ttl=(spend.day + 1) * DAY - step.received,
                    one_agent=False,
                    reason=f"{payer} {name} reached {used:,.6g} today, past its {key} of {bound:,.6g}",
                    message=f"Today's budget for this {payer} is {advice}, and say what is left undone.",
                    evidence={"used": used, "limit": bound},
                ).id = identity
            break
    return issuer.commands
