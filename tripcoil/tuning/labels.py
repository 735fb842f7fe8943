"""What is known of how sessions really went: a person's verdict, or the task's outcome."""

import csv
import re
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from msgspec import Struct, structs

from tripcoil.detectors.step import OUTCOMES
from tripcoil.tuning import TuningError

MAX_BYTES = 256 << 20
_HEADER_WITHIN = 30  # lines
_COLUMNS = {
    **dict.fromkeys(["session", "sessionid", "conversationid"], "session"),
    **dict.fromkeys(["label", "verdict"], "label"),
    **dict.fromkeys(["group", "task", "taskid"], "group"),
    "outcome": "outcome",
}
_NOT_KNOWN = ("", "unknown", "n/a", "na", "null", "none", "-")
_ESCAPED_FORMULA = re.compile(r"(?<![^;\t\r\n])'(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")


class Truth(StrEnum):
    UNKNOWN = ""
    HEALTHY = "healthy"  # labelled so, or it succeeded and has no label
    STUCK = "stuck"
    FAILED = "failed"  # and has no label; most failures are not loops


class RunLabel(Struct, frozen=True, gc=False):
    """What is known of one run."""

    label: str = ""  # stuck, healthy or unclear
    outcome: str = ""  # success or failure
    group: str = ""  # sessions of one task, which must not be split between fitting and testing

    def with_outcome(self, reported: str) -> "RunLabel":
        """Falls back on the outcome that the trace reported."""
        return RunLabel(self.label, self.outcome or OUTCOMES.get(reported.strip().lower(), ""), self.group)

    @property
    def truth(self) -> Truth:
        if self.label:
            return Truth.UNKNOWN if self.label == "unclear" else Truth(self.label)
        return {"success": Truth.HEALTHY, "failure": Truth.FAILED}.get(self.outcome, Truth.UNKNOWN)


Labels = dict[str, RunLabel]


def read_labels(path: Path) -> Labels:
    labels: Labels = {}
    for line, cells in _rows(path):
        known = _known(cells, f"{path}:{line}")
        session = _ESCAPED_FORMULA.sub("", cells.get("session", ""))
        if not session and (known.label or known.outcome):
            raise TuningError(f"{path}:{line}: this row has no session")
        if session and known != RunLabel():
            labels[session] = _merged(labels.get(session, known), known, f"{path}:{line}: session {session[:80]}")
    return labels


def with_verdicts(labels: Labels, verdicts: Labels) -> Labels:
    """The file's label outranks the console's verdict. A row with only an outcome or a task keeps the verdict."""
    merged = verdicts | labels
    for session in verdicts.keys() & labels.keys():
        merged[session] = structs.replace(labels[session], label=labels[session].label or verdicts[session].label)
    return merged


def _known(cells: dict[str, str], place: str) -> RunLabel:
    label, outcome = _word(cells.get("label", "")), _word(cells.get("outcome", ""))
    if label in OUTCOMES and not outcome and label not in ("true", "false"):  # true may well mean stuck
        label, outcome = "", label
    if label not in ("", "stuck", "healthy", "unclear"):
        raise TuningError(f"{place}: a label is stuck, healthy or unclear, not {label[:40]!r}")
    if outcome and outcome not in OUTCOMES:
        raise TuningError(f"{place}: an outcome is success or failure, not {outcome[:40]!r}")
    return RunLabel(label, OUTCOMES.get(outcome, ""), cells.get("group", ""))


def _word(cell: str) -> str:
    return "" if cell.lower() in _NOT_KNOWN else cell.lower()


def _merged(earlier: RunLabel, later: RunLabel, place: str) -> RunLabel:
    for one, other in [(earlier.label, later.label), (earlier.outcome, later.outcome)]:
        if one and other and one != other:
            raise TuningError(f"{place} is {other} here and {one} further up; keep one")
    return RunLabel(earlier.label or later.label, earlier.outcome or later.outcome, earlier.group or later.group)


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    lines = _lines(path)
    skipped, separator, columns = _header(lines, path)
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if _columns(row) != columns:  # files that were joined repeat their header
                yield (
                    skipped + reader.line_num,
                    {name: row[at].strip() for name, at in columns.items() if at < len(row)},
                )
    except csv.Error as error:
        raise TuningError(f"{path}:{skipped + reader.line_num}: not valid CSV: {error}") from None


def _lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TuningError(f"{path}: a labels file may have at most {MAX_BYTES >> 20} MiB")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = file.readlines()
    except OSError as error:
        raise TuningError(f"{path}: {error.strerror}") from None
    if any("\0" in line for line in lines[:_HEADER_WITHIN]):
        raise TuningError(f'{path}: not UTF-8 text; save it as "CSV UTF-8"')
    return lines


def _header(lines: list[str], path: Path) -> tuple[int, str, dict[str, int]]:
    """How many lines come before the rows, what separates cells, and where each column is."""
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for separator in ",;\t|":
            (row,) = csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
            columns = _columns(row)
            if "session" in columns and columns.keys() & {"label", "outcome"}:
                return number, separator, columns
            if number == 1 and len(row) == 2 and row[1].strip().lower() in ("stuck", "healthy"):
                return 0, separator, {"session": 0, "label": 1}
    raise TuningError(f"{path}: no header row names the columns; it needs `session`, and `label` or `outcome`")


def _columns(row: list[str]) -> dict[str, int]:
    names = [_COLUMNS.get(re.sub(r"[\W_]", "", cell.lower())) for cell in row]
    return {name: names.index(name) for name in names if name}
