"""What must be granted once: a write, an approval, a probe. Decisions are applied in one order, and the first wins."""

from tripcoil.detectors.decisions.erasure import Erasure
from tripcoil.detectors.decisions.records import Claim, Decision, Override, Probe, Ruling, Settle

__all__ = ["Claim", "Decision", "Erasure", "Override", "Probe", "Ruling", "Settle"]
