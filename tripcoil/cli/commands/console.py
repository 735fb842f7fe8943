"""tripcoil console"""

from tripcoil.cli.client import Client
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir
from tripcoil.control.console import console_link


def command(url: ControlUrl = DEFAULT_CONTROL_URL, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Print a link that opens the web console, signed in. It holds your token."""
    client = Client(url, data_dir)
    client.get("status")  # a link that would not work is no use
    print(console_link(client.url, client.token))
