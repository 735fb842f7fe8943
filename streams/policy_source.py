"""The policy file, read again whenever it changes."""

import hashlib
import logging
from collections import Counter
from pathlib import Path
from typing import get_args

from msgspec import structs

from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.policy.file import MAX_BYTES, PolicyError, parse_policy, policy_to_json
from tripcoil.detectors.policy.schema import Mode

log = logging.getLogger(__name__)


def load_policy(path: Path | None) -> Policy:
    return parse_policy(_read(path), str(path)) if path else Policy()


def in_mode(policy: Policy, mode: Mode) -> Policy:
    """Sets the policy's mode, and caps every other at it: with `shadow`, no workflow or rule enforces."""

    def capped(own: Mode) -> Mode:
        return min(own, mode, key=get_args(Mode).index)

    workflows = {
        name: structs.replace(
            workflow,
            mode=workflow.mode and capped(workflow.mode),
            rules={rule: capped(own) for rule, own in workflow.rules.items()},
        )
        for name, workflow in policy.workflows.items()
    }
    rules = {rule: capped(own) for rule, own in policy.rules.items()}
    return structs.replace(policy, mode=mode, workflows=workflows, rules=rules)


class LivePolicy:
    def __init__(self, path: Path | None, mode: Mode | None) -> None:
        self.compiled = CompiledPolicy()
        self.problem: str | None = None  # why the file on disk is not the policy in force
        self.reloads: Counter[str] = Counter()
        self._path, self._mode = path, mode
        self._tried = self._seen = _read(path) if path else b""
        self._adopt(parse_policy(self._tried, str(path)) if path else Policy())

    def reload(self) -> bool:
        """Whether the policy changed. A file must be equal in two reads in a row, so a half-written one is ignored."""
        if self._path is None:
            return False
        try:
            text, before = _read(self._path), self._seen
            self._seen = text
            if text != before or text == self._tried:
                return False
            self._tried = text
            self._adopt(parse_policy(text, str(self._path)))
        except PolicyError as error:
            if self.problem != str(error):
                self.reloads["failed"] += 1
                log.error("keeping policy %s: %s", self.compiled.policy.version, error)
            self.problem = str(error)
            return False
        self.problem = None
        self.reloads["ok"] += 1
        log.info("policy %s is in force", self.compiled.policy.version)
        return True

    def _adopt(self, policy: Policy) -> None:
        self.compiled.replace(in_mode(policy, self._mode) if self._mode else policy)
        self.encoded = policy_to_json(self.compiled.policy)
        self.digest = hashlib.sha256(self.encoded).hexdigest()[:16]


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"{path}: {error.strerror}") from None
