"""Members of enums by their bare names, since on Python 3.11 `Tone.FAILURE` costs as much as a call."""

from tripcoil.detectors.content import Bulk, Intent, Tone
from tripcoil.detectors.loops.cases import Why

NO_HINT, READ, EDIT, EFFECT = Intent.UNKNOWN, Intent.READ, Intent.EDIT, Intent.EFFECT
NOTE, WAIT, HANDOFF, FINISH = Intent.NOTE, Intent.WAIT, Intent.HANDOFF, Intent.FINISH
WRITES = (EDIT, EFFECT)

UNRECORDED, BLANK, BRIEF, LONG = Bulk.UNKNOWN, Bulk.BLANK, Bulk.BRIEF, Bulk.LONG

PLAIN, FAILURE, EMPTY, PENDING, DONE = Tone.PLAIN, Tone.FAILURE, Tone.EMPTY, Tone.PENDING, Tone.DONE
NEGATIVE = (FAILURE, EMPTY)

LEARNED, CHANGED, NEW_SUBJECT, ASIDE = Why.LEARNED, Why.CHANGED, Why.NEW_SUBJECT, Why.ASIDE
WAITED, REPEATED, WALL, RETOLD = Why.WAITED, Why.REPEATED, Why.WALL, Why.RETOLD
