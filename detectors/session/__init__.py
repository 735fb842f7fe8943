"""Judges one session: its steps as they come, a call before it runs, its silence, and operators' orders."""

from tripcoil.detectors.session.accounting import foresee
from tripcoil.detectors.session.gaps import after_gap
from tripcoil.detectors.session.judge import judge
from tripcoil.detectors.session.orders import apply_command
from tripcoil.detectors.session.routing import reroute
from tripcoil.detectors.session.silence import deadline, judge_silence
from tripcoil.detectors.session.state import Session

__all__ = ["Session", "after_gap", "apply_command", "deadline", "foresee", "judge", "judge_silence", "reroute"]
