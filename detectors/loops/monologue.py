"""Messages that add nothing, with no action between: promises, deliberation, courtesies."""

from itertools import takewhile
from operator import attrgetter

from tripcoil.detectors.content import TextContent
from tripcoil.detectors.content.repetition import SHORTEST
from tripcoil.detectors.loops.detector import Finding, Scene
from tripcoil.detectors.loops.sketches import missing


class Monologue:
    rule = "monologue"

    def inspect(self, scene: Scene) -> Finding | None:
        remark, said = scene.remark, scene.step.said
        if said and said.repeated:
            return _flood(scene, said)
        if remark is None or not remark.idle:
            return None
        messages = remark.streak + 1
        if remark.streak > 1:  # in a conversation, the other speakers' idle messages count half
            run = takewhile(attrgetter("idle"), reversed(scene.state.remarks))
            messages += sum(each.agent != remark.agent for each in run) // 2
        speakers = {each.agent for each in scene.state.remarks if each.idle}
        return Finding(
            messages / scene.settings.idle_messages,
            f"{messages:.0f} messages said nothing new, with no action between",
            "Your last messages say the same thing and take no action. Act now, or give your final answer.",
            {"messages": round(messages), "speakers": len(speakers)},
            everyone=len(speakers) > 1,
        )


def _flood(scene: Scene, said: TextContent) -> Finding | None:
    """One message that repeats itself. Words that all come from a prompt may have been asked for."""
    asked_for = bool(said.words) and len(missing(said.words, scene.state.given)) <= len(said.words) // 4
    return Finding(
        said.repeated / SHORTEST / (10 if asked_for else 1),
        f"one message repeated itself for up to {said.repeated:,} characters",
        "Your last message decayed into repetition. Say it once, briefly.",
        {"characters": said.repeated},
    )
