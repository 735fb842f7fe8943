"""tripcoil labels"""

from tripcoil.cli.client import Client
from tripcoil.cli.listing import print_csv
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir


def command(url: ControlUrl = DEFAULT_CONTROL_URL, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Print the verdicts given in the console, as the CSV that `tripcoil tune` reads."""
    print_csv(Client(url, data_dir).download("labels.csv"))
