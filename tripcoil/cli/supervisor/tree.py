"""A child process with all that it starts. It stays in our process group, so a terminal treats it as usual."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_PASSED_ON = ("SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")


class Tree:
    def __init__(self, command: list[str], env: dict[str, str]) -> None:
        if sys.platform == "linux":  # orphans become our children, and so can still be found
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # One that is ignored, as under nohup, stays ignored for the child too.
        known = [number for number in signal.Signals if number.name in _PASSED_ON]
        handled = [number for number in known if signal.getsignal(number) is not signal.SIG_IGN]
        early: list[int] = []
        for number in handled:
            signal.signal(number, lambda received, _: early.append(received))
        self._root = subprocess.Popen(command, env=env, close_fds=False)
        for number in handled:
            signal.signal(number, lambda received, _: self._pass_on(signal.Signals(received)))
        for received in early:
            self._pass_on(signal.Signals(received))

    def wait(self, seconds: float) -> int | None:
        """The exit status as a shell gives it, or None while the process runs."""
        try:
            status = self._root.wait(seconds)
        except subprocess.TimeoutExpired:
            orphans = [each for each in psutil.Process().children() if each.pid != self._root.pid]
            psutil.wait_procs(orphans, timeout=0)  # reaps those that have ended
            return None
        return status if status >= 0 else 128 - status

    def end(self, patience: float) -> None:
        """Asks every process to end, and after `patience` seconds makes it."""
        psutil.wait_procs(asked := _signal_all(psutil.Process().children(recursive=True), kill=False), patience)
        for _ in range(10):  # more may be started meanwhile
            if not (left := {*filter(psutil.Process.is_running, asked), *psutil.Process().children(recursive=True)}):
                return
            psutil.wait_procs(_signal_all(list(left), kill=True), 1)

    def _pass_on(self, received: signal.Signals) -> None:
        if not (received.name in _FROM_THE_KEYBOARD and _in_the_foreground()):  # there it has had it already
            self._root.send_signal(received)


def _signal_all(processes: list[psutil.Process], kill: bool) -> list[psutil.Process]:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill() if kill else process.terminate()
    return processes


def _in_the_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
