"""Makes a call count once, however often and by whomever it is reported."""

from msgspec import Struct

from tripcoil.detectors.step import Step


class Seen(Struct):
    spans: list[str] = []

    def admit(self, step: Step) -> Step | None:
        if step.span_id in self.spans:
            return None
        self.spans = [*self.spans[-255:], step.span_id]
        return step
