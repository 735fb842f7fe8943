"""The `loops:` section of a policy."""

from tripcoil.detectors.units import Section


class LoopSettings(Section):
    enabled: bool = True
    embeddings: str | None = "default"
