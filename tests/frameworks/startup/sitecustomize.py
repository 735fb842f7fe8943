"""Runs before every script. Collecting garbage while a framework is imported costs much and frees nothing."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
