"""Messages that add nothing, with no action between: promises, deliberation, courtesies."""

from itertools import takewhile
from operator import attrgetter

from tripcoil.detectors.loops.detector import Finding, Scene


class Monologue:
    rule = "monologue"

    def inspect(self, scene: Scene) -> Finding | None:
        remark = scene.remark
        if remark is None or not remark.idle:
            return None
        messages = remark.streak + 1
        if remark.streak > 1:  # in a conversation, the other speakers' idle messages count half
            run = takewhile(attrgetter("idle"), reversed(scene.state.remarks))
            messages += sum(each.agent != remark.agent for each in run) // 2
        speakers = {each.agent for each in scene.state.remarks if each.idle}
        return Finding(
            messages / scene.settings.idle_messages,
            f"{messages} messages said nothing new, with no action between",
            "Your last messages say the same thing and take no action. Act now, or give your final answer.",
            {"messages": messages, "speakers": len(speakers)},
            everyone=len(speakers) > 1,
        )
