"""tripcoil audit"""

from tripcoil.cli.client import Client
from tripcoil.cli.listing import AsJson, Limit, Offset, print_json, print_overrides
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir


def command(
    limit: Limit = 30,
    offset: Offset = 0,
    as_json: AsJson = False,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """List every override and who made it, the newest first."""
    overrides = Client(url, data_dir).get("audit", limit=limit, offset=offset)["overrides"]
    if as_json:
        print_json(overrides)
    else:
        print_overrides(overrides, "Nobody has made an override.")
