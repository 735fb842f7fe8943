"""Puts the default embedding model into the Hugging Face cache, for a server with no outside network."""

import sys

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.streams.encoders import load_encoder

encoder = load_encoder(LoopSettings(), background=False)
sys.exit(0 if encoder and encoder.encode("a sentence") else 1)
