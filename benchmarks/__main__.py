"""Runs tripcoil's benchmarks, on Linux. docs/performance.md has the method and the figures."""

import argparse
import os
import platform
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.measure import Setup

NAMES = [
    "ingest",
    "sessions",
    "guard",
    "uploads",
    "commands",
    "hook",
    "gateway",
    "console",
    "browser",
    "history",
    "latency",
    "on_kafka",
]
STUDIES = ["soak", "kills", "guard_memory", "tuning_halves"]  # long, and with options of their own


def module(name):
    return import_module(f"benchmarks.{name}")


def listing(names):
    return "\n".join(f"  {name:15}{module(name).__doc__.splitlines()[0]}" for name in names)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run; with none, all")
    parser.add_argument("--list", action="store_true", help="say what each one measures")
    parser.add_argument(
        "--traffic",
        type=Path,
        action="append",
        default=[],
        help="an OTLP file or folder, in place of generated traffic",
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, which show only that it all runs")
    asked = parser.parse_args()
    if asked.list:
        print(f"{listing(NAMES)}\nEach run apart, as python -m benchmarks.NAME:\n{listing(STUDIES)}")
        return
    if unknown := set(asked.names) - set(NAMES):
        parser.error(f"no benchmark is called {min(unknown)}; there are {', '.join(NAMES)}")
    if absent := [path for path in asked.traffic if not path.exists()]:
        parser.error(f"{absent[0]} does not exist")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program does not compile itself at each start
    print(f"Python {platform.python_version()} on {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(folder, asked.traffic, asked.quick)
        for name in asked.names or NAMES:
            print(
                f"\n{name}, at a load of {os.getloadavg()[0]:.1f}: {module(name).__doc__.splitlines()[0]}", flush=True
            )
            for row in module(name).run(setup):
                print(row, flush=True)


if __name__ == "__main__":
    main()
