"""Tests of a policy: short runs written in YAML, with the commands that they must draw."""
