"""Judges one session: its steps as they come, its silence, and commands from elsewhere."""

from tripcoil.detectors.session.apply import apply_command
from tripcoil.detectors.session.gaps import after_gap
from tripcoil.detectors.session.judge import judge
from tripcoil.detectors.session.routing import reroute
from tripcoil.detectors.session.silence import deadline, judge_silence
from tripcoil.detectors.session.state import SessionState

__all__ = ["SessionState", "after_gap", "apply_command", "deadline", "judge", "judge_silence", "reroute"]
