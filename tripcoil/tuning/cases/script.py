"""Turns a case into the steps that a collector would have made of it."""

from typing import Any

from tripcoil.detectors.content import text_content, tool_content
from tripcoil.detectors.step import Kind, Step
from tripcoil.tuning.cases.schema import Case, Expecting, Move

SESSION = "case"
_START = 1_800_000_000.0
_THINKING = 0.2  # seconds of the model call that asks for a tool
_TYPING = 10.0  # seconds before a person's message, unless the step says


class Script:
    def __init__(self, case: Case, workflow: str) -> None:
        self.steps: list[Step] = []
        self.places: list[str] = []  # of each step, for a person
        self.expectations: list[tuple[Expecting, range]] = []  # with the steps that each is about
        self._tenant, self._workflow = case.tenant, workflow
        self._now, self._turn = _START, 0
        self._play(case.steps, "step ", "", 1)
        self._expect(case, 0)

    def _play(self, moves: list[Move], before: str, after: str, outer_round: int) -> None:
        """`before` and `after` surround a move's position in its place, as in "step 2.1, round 3"."""
        for position, move in enumerate(moves, 1):
            for own_round in range(1, move.times + 1):
                first = len(self.steps)
                round_number, rounds = (own_round, f", round {own_round}") if move.times > 1 else (outer_round, after)
                self._now += move.after or (0 if move.user is None else _TYPING)
                if move.steps:
                    self._play(move.steps, f"{before}{position}.", rounds, round_number)
                else:
                    self._make(move, round_number)
                    self.places += [f"{before}{position}{rounds}"] * (len(self.steps) - first)
            self._expect(move, first)

    def _expect(self, expecting: Expecting, first: int) -> None:
        if expecting.expect:
            self.expectations.append((expecting, range(first, len(self.steps))))

    def _make(self, move: Move, round_number: int) -> None:
        if move.user is not None:
            self._turn += 1
            self._add(Kind.USER, move, 0).prompt = text_content(_numbered(move.user, round_number))
            return
        model = self._add(Kind.MODEL, move, move.seconds if move.tool is None else _THINKING)
        model.name, model.input_tokens, model.cost_usd = "model", move.tokens, move.cost_usd
        model.asked = () if move.tool is None else (move.tool,)
        if move.tool is None:
            model.said = text_content(_numbered(move.say, round_number))
            return
        call = self._add(Kind.TOOL, move, move.seconds)
        call.name, call.failed, call.risk = move.tool, move.error is not None, int(move.risk[1]) if move.risk else None
        call.tool = tool_content(move.tool, *_numbered([move.arguments or {}, move.result, move.error], round_number))

    def _add(self, kind: Kind, move: Move, seconds: float) -> Step:
        start, self._now = self._now, self._now + seconds
        step = Step(kind, f"turn-{self._turn}", str(len(self.steps)), start, self._now, self._now, SESSION)
        step.workflow, step.tenant, step.agent, step.agent_name = self._workflow, self._tenant, move.agent, move.agent
        self.steps.append(step)
        return step


def _numbered(value: Any, number: int) -> Any:
    if isinstance(value, dict):
        return {key: _numbered(each, number) for key, each in value.items()}
    if isinstance(value, list):
        return [_numbered(each, number) for each in value]
    return value.replace("{n}", str(number)) if isinstance(value, str) else value
