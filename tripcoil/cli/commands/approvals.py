"""tripcoil approvals"""

from tripcoil.cli.client import Client
from tripcoil.cli.listing import AsJson, Row, print_json, print_table, when
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir


def command(
    as_json: AsJson = False, url: ControlUrl = DEFAULT_CONTROL_URL, data_dir: DataDir = DEFAULT_DATA_DIR
) -> None:
    """List the actions that wait for `tripcoil override approve` or `reject`."""
    staged = Client(url, data_dir).get("approvals")["approvals"]
    if as_json:
        print_json(staged)
    else:
        print_table(("id", "session", "risk", "lapses", "action"), map(_cells, staged), "Nothing waits for approval.")


def _cells(approval: Row) -> tuple[str, ...]:
    claim = approval["claim"]
    action = f"{claim['tool']}({claim['arguments']})"
    return approval["id"], claim["session"], f"R{claim['risk']}", when(approval["until"]), action
