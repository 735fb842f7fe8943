"""The policy: its schema, its file, and look-ups in it."""

from tripcoil.detectors.policy.rules import CallRules, CompiledPolicy, Rules, best_match, matches_any
from tripcoil.detectors.policy.schema import Policy

__all__ = ["CallRules", "CompiledPolicy", "Policy", "Rules", "best_match", "matches_any"]
