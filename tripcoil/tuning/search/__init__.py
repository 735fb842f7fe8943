"""Looks for loop settings that cut more waste under a ceiling on false alarms, and tests them out of sample."""
