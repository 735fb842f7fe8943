"""tripcoil dead-letters"""

from tripcoil.cli.client import Client
from tripcoil.cli.listing import AsJson, Limit, Offset, Row, cost, print_json, print_table, when
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir


def command(
    limit: Limit = 30,
    offset: Offset = 0,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """List the runs that were stopped, with the writes that they had made."""
    letters = Client(url, data_dir).get("dead-letters", limit=limit, offset=offset)["dead_letters"]
    if as_json:
        print_json(letters)
    else:
        header = ("stopped", "session", "cost", "rule", "reason", "writes")
        print_table(header, map(_cells, letters), "No run has been stopped.")


def _cells(letter: Row) -> tuple[str, ...]:
    stop = letter["command"]
    writes = "; ".join(map(_write, letter["actions"]))
    return when(letter["at"]), stop["session"], cost(letter["counts"]), stop["rule"], stop["reason"], writes


def _write(write: Row) -> str:
    advice = f" [tripcoil override resolve {write['key']}]" if write["state"] == "unknown" and write.get("key") else ""
    return f"{write['state']} {write['tool']}({write['arguments']}){advice}"
