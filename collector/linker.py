"""Gives steps that lack a session id the one that their trace or transcript shows."""

from msgspec import Struct, structs

from tripcoil.detectors.step import Step


class LinkState(Struct):
    session: str = ""


def link(state: LinkState, step: Step) -> list[Step]:
    return [structs.replace(step, link="", session=state.session or step.session)]
