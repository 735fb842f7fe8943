"""Kills each host at random moments under load, and compares every verdict with an undisturbed run's.

    python -m benchmarks.kills [KILLS]

These are the crash tests, with 20 kills a host rather than a few.
"""

import os
import sys

import pytest

TESTS = [f"tests/{host}/test_crashes.py::test_kills_under_load_change_no_verdict" for host in ("server", "kafka")]

if __name__ == "__main__":
    os.environ["TRIPCOIL_TEST_KILLS"] = sys.argv[1] if sys.argv[1:] else "20"
    sys.exit(pytest.main(["-m", "slow", "--durations", "2", *TESTS]))
