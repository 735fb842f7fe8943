"""What `scan` says, in the terminal and on its page."""

from tripcoil.hook.agents import AGENTS
from tripcoil.tuning.figures import dollars, duration, plural
from tripcoil.tuning.page import AMBER, GREEN, INK, RED, escaped, page, section, table
from tripcoil.tuning.scan import MAX_TIMELINE, Findings, Loop, TimelineCall, Waste

_PARTS = {
    "progress": ("progress", GREEN),
    "loop": ("nothing new", AMBER),
    "halt": ("halted here", INK),
    "after_halt": ("after the halt", RED),
}
_WIDTH = 1000


def headline(found: Findings) -> str:
    if not found.loops_found:
        return f"No loops in {plural(found.sessions, 'session')}."
    return f"{plural(found.loops_found, 'loop')} wasted {_amounts(found.wasted)}."


def verdict(found: Findings) -> str:
    spent = f"{'about ' * found.estimated}{dollars(found.cost_usd)} at API prices"
    scanned = f"Scanned {plural(found.sessions, 'session')}, with {plural(found.calls, 'call')} and {spent}."
    return f"{scanned} Halts would have saved up to {_amounts(found.after_halt)}." if found.loops_found else scanned


def remedy(found: Findings) -> str | None:
    """The command that guards the coding agents that looped. If nothing looped, it guards those that were seen."""
    seen = [name for name in AGENTS if name in found.loops_by_workflow]
    names = [name for name in seen if found.loops_by_workflow[name] or not found.loops_found]
    return " ".join(["tripcoil hook install", *names]) if names else None


def call_of(loop: Loop) -> TimelineCall:
    """The call that was halted. The command itself quotes little of it."""
    return next(each for each in loop.timeline if each.part == "halt")


def title_of(loop: Loop) -> str:
    return f"{_amounts(loop.wasted)}, in {plural(loop.wasted.calls, 'call')}"


def place_of(loop: Loop) -> str:
    agent = loop.agent if loop.agent != "main" else ""
    facts = [loop.workflow, agent, f"{loop.began.astimezone():%Y-%m-%d %H:%M}", f"session {loop.session}"]
    return ", ".join(filter(None, facts))


def saving_of(loop: Loop) -> str:
    after = loop.after_halt
    return f"It went on for {plural(after.calls, 'call')}: {_amounts(after)}." if after.calls else "It ended there."


def _amounts(waste: Waste) -> str:
    return f"{duration(waste.seconds)} and {dollars(waste.cost_usd)}"


def report(found: Findings) -> str:
    sections = [_loop(number, loop) for number, loop in enumerate(found.loops, 1)]
    if command := remedy(found):
        note = "Run this once, and keep `tripcoil serve` running."
        sections.insert(0, section("Stop the next one", note, f"<pre>{escaped(command)}</pre>"))
    return page("tripcoil scan", "tripcoil scan", headline(found), verdict(found), "".join(sections))


def _loop(number: int, loop: Loop) -> str:
    halt, began = loop.command, loop.timeline[0].start
    rows = [
        [
            f"+{duration(max(each.start - began, 0))}",
            each.call,
            "failed: " * each.failed + each.result,
            _PARTS[each.part][0],
        ]
        for each in loop.timeline
    ]
    shown = f"{MAX_TIMELINE} of its calls" if len(rows) == MAX_TIMELINE else "Each call"
    calls = f"<details><summary>{shown}</summary>{table(['time', 'call', 'result', ''], rows, 'calls')}</details>"
    said = escaped(f"{halt.action} {halt.rule}: {halt.reason}. {saving_of(loop)}")
    return section(
        f"{number}. {title_of(loop)}",
        place_of(loop),
        f"<pre>{escaped(call_of(loop).call)}</pre><p>{said}</p>{_timeline(loop)}{calls}",
    )


def _timeline(loop: Loop) -> str:
    """A bar for each call, in order. A failed call's is taller."""
    width, bars = min(_WIDTH / len(loop.timeline), 28), []
    for number, each in enumerate(loop.timeline):
        top = 0 if each.part == "halt" else 8 if each.failed else 16
        bars.append(
            f'<rect x="{number * width:.1f}" y="{top}" width="{width * 0.8:.1f}" height="{36 - top}" rx="2"'
            f' fill="{_PARTS[each.part][1]}"><title>{escaped(each.call)}</title></rect>'
        )
    legend = " ".join(f'<span style="color:{colour}">■</span> {name}' for name, colour in _PARTS.values())
    chart = f'<svg role="img" aria-label="The calls in order" viewBox="0 0 {_WIDTH} 36">{"".join(bars)}</svg>'
    return f'<figure class="scrolls">{chart}<figcaption class="dim">{legend}</figcaption></figure>'
