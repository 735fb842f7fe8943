"""Trace files as steps. This is half of a replay's work, and needs nothing of the other half."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct, structs

from tripcoil.collector.files import read_batches
from tripcoil.collector.survey import Survey
from tripcoil.collector.translate import translate
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.step import Step


class Reading(Struct):
    """Of one request. The last holds no steps, and says what the reader should know."""

    steps: list[list[Step]]  # as each policy reads them
    size: int  # bytes read from disk since the one before
    warnings: list[str] = []

    def __reduce__(self) -> tuple[object, ...]:
        return _decoded, (msgspec.msgpack.encode(self),)  # several times quicker than pickling each step


def _decoded(packed: bytes) -> Reading:
    return msgspec.msgpack.decode(packed, type=Reading)


def read_files(paths: Sequence[str], policies: Sequence[Policy]) -> Iterator[Reading]:
    survey, unreadable, complaint = Survey(), 0, ""
    pieces: list[int] = []
    for batch in read_batches(paths, pieces.append):
        survey.add(batch, policies[0], None)
        # The file's reader reports records that it could not decode. These are the ones with unreadable content.
        copies = [structs.replace(batch, rejected=0, complaint="") for _ in policies]
        yield Reading([translate(*each, None) for each in zip(copies, policies, strict=True)], sum(pieces))
        pieces.clear()
        unreadable, complaint = unreadable + copies[0].rejected, complaint or copies[0].complaint
    left_out = unreadable and f"{unreadable:,} record(s) left out; the first because {complaint}"
    yield Reading([[] for _ in policies], sum(pieces), [each for each in (survey.warning(), left_out) if each])
