"""The kinds of step by plain names: each step is asked its kind dozens of times, and Python 3.11's enums are slow."""

from tripcoil.detectors.step import Kind

MODEL, TOOL, USER, END, MOVED = Kind.MODEL, Kind.TOOL, Kind.USER, Kind.END, Kind.MOVED
