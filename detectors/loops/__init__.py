"""Tells stuck from working: follows turns and agents, weighs progress, runs the detectors, climbs the ladder."""
