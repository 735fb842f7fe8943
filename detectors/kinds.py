"""Enum members as module constants: each step is tested dozens of times, and Python 3.11's enum look-up is slow."""

from tripcoil.detectors.content import Bulk, Intent, Tone
from tripcoil.detectors.step import Kind

MODEL, TOOL, USER, END, MOVED = Kind.MODEL, Kind.TOOL, Kind.USER, Kind.END, Kind.MOVED

NO_HINT, READ, EDIT, EFFECT = Intent.UNKNOWN, Intent.READ, Intent.EDIT, Intent.EFFECT
NOTE, WAIT, HANDOFF, FINISH, INPUT = Intent.NOTE, Intent.WAIT, Intent.HANDOFF, Intent.FINISH, Intent.INPUT
WRITES = (EDIT, EFFECT)

UNRECORDED, BLANK, BRIEF, LONG = Bulk.UNKNOWN, Bulk.BLANK, Bulk.BRIEF, Bulk.LONG

PLAIN, FAILURE, EMPTY, PENDING, DONE = Tone.PLAIN, Tone.FAILURE, Tone.EMPTY, Tone.PENDING, Tone.DONE
NEGATIVE = (FAILURE, EMPTY)
