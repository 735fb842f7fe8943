"""Finds the ends of turns for which a coding agent sends no hook event, such as Esc in Claude Code."""

import json
import os
from contextlib import suppress

from tripcoil.hook.agents import AGENTS, HookFormat
from tripcoil.hook.client import HookClient
from tripcoil.hook.events import Hook, turns_of
from tripcoil.hook.state_files import StateFiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tripcoil.hook.client import Json

_TAIL = 256 * 1024
_FORMATS = {type(agent).__name__: agent for agent in AGENTS.values()}
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)  # the files are another's


class IdleWatch:
    def __init__(self, url: str, token: str, run: str) -> None:
        self._url, self._token, self._files, self._kind = url, token, StateFiles(url), turns_of(run)
        self._reported: Json = {}

    def check(self) -> bool:
        """Whether the agent waits for a person. If its turn is over, the server is told once."""
        with suppress(*_UNREADABLE):
            turn = max(self._files.read_all(self._kind), key=lambda turn: turn.get("at", 0))
            status = _status(agent := _FORMATS[turn["format"]], turn)
            if status == "idle" and turn != self._reported:
                hook = Hook(agent, HookClient(self._url, self._token), self._files, turn["labels"])
                self._reported = turn if hook.end_turn(turn) else {}
            return status in ("idle", "waiting")
        return False


def _status(agent: HookFormat, turn: "Json") -> str:
    with suppress(*_UNREADABLE):
        if status := agent.status(turn):
            return status
    with open(turn["transcript_path"], "rb") as file:
        file.seek(max(turn["from"], os.fstat(file.fileno()).st_size - _TAIL))
        lines = file.read(_TAIL).splitlines()
    for line in reversed(lines):
        with suppress(*_UNREADABLE):
            if (is_over := agent.ends_turn(json.loads(line))) is not None:
                return "idle" if is_over else ""
    return ""
