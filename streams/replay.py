"""Judges recorded steps as a server would have. No timer fires, and nobody obeys."""

from collections.abc import Iterable

from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import Rulebook
from tripcoil.detectors.step import Step
from tripcoil.streams.pipeline import Pipeline
from tripcoil.streams.stage import Outbox
from tripcoil.streams.stages import stages
from tripcoil.streams.store.archive import Archive
from tripcoil.streams.store.database import open_database

STEPS_PER_WRITE = 5000


def replay(requests: Iterable[list[Step]], book: Rulebook, encoder: Encoder | None) -> Archive:
    """The outcome is in a temporary database, so memory does not grow with the input."""
    database = open_database(None)
    pipeline, out, unwritten = Pipeline(stages(book, encoder), database), Outbox(), 0
    for steps in requests:
        out.send_steps(steps)
        pipeline.run(out)
        if (unwritten := unwritten + len(steps)) >= STEPS_PER_WRITE:
            pipeline.store(out)
            out, unwritten = Outbox(), 0
    pipeline.store(out)
    if pipeline.set_aside:
        raise RuntimeError(f"{pipeline.set_aside} steps could not be judged; this is a fault in tripcoil")
    return Archive(database)
