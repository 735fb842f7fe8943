"""Model-written runs of every kind that must be halted, and of every kind that must not."""

import inspect
import pkgutil
from importlib import import_module

from tests.loops import healthy, stuck


def stories_in(package):
    modules = [import_module(f"{package.__name__}.{each.name}") for each in pkgutil.iter_modules(package.__path__)]
    return [story for module in modules for _, story in inspect.getmembers(module, inspect.isfunction)]


STUCK, HEALTHY = stories_in(stuck), stories_in(healthy)
