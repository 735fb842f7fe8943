"""Looks for loop settings that cut more waste under a ceiling on false alarms, and tests them out of sample.

Start reading at `run.py`. The words that these modules use:

example    one session, with what is known of it (`examples.py`)
wasteful   an example whose calls should be cut: a stuck one, or a failed one while stuck ones are few
base       the settings in force
variant    the base with a threshold moved, its weights refitted, or several such moves (`variants.py`)
trial      a variant at one value of `patience`, judged on every example (`trials.py`)
fold       a fifth of the tasks, held out while a trial is chosen on the rest (`choice.py`)
"""
