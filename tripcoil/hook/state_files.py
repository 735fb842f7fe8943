"""Small JSON notes that one hook process leaves for the next. If the folder cannot be written, the hook works on."""

import json
import os
import time
from binascii import crc32, crc_hqx

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tripcoil.hook.client import Json

FORMAT = 1
KEPT_FOR = 30 * 86400


class StateFiles:
    def __init__(self, url: str) -> None:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._folder = os.path.join(state, "tripcoil", f"hooks-{FORMAT}")
        self._url = url

    def read(self, *key: object) -> "Json":
        return _read(self._path(key))

    def write(self, note: "Json", *key: object) -> None:
        path = self._path(key)
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with open(draft := f"{path}.{os.getpid()}", "w") as file:
                json.dump(note, file)
            os.replace(draft, path)
        except OSError:
            return

    def take(self, *key: object) -> "Json":
        return _take(self._path(key))

    def read_all(self, kind: str) -> list["Json"]:
        """Those whose key begins with `kind`."""
        return [_read(path) for path in self._paths(kind)]

    def take_all(self, kind: str) -> list["Json"]:
        return [_take(path) for path in self._paths(kind)]

    def sweep(self) -> None:
        """Calls that never ran leave their notes behind. What is known of a policy or of a settings file stays."""
        try:
            for entry in os.scandir(self._folder):
                if not entry.name.startswith(("writes", "settings")) and entry.stat().st_mtime < time.time() - KEPT_FOR:
                    os.remove(entry)
        except OSError:
            return

    def _paths(self, kind: str) -> list[str]:
        try:
            names = [name for name in os.listdir(self._folder) if name.startswith(f"{kind}-") and "." not in name]
        except OSError:
            return []
        return [os.path.join(self._folder, name) for name in names]

    def _path(self, key: tuple[object, ...]) -> str:
        spelled = json.dumps([self._url, key], sort_keys=True).encode()
        return os.path.join(self._folder, f"{key[0]}-{crc32(spelled):08x}{crc_hqx(spelled, 0):04x}")


def _read(path: str) -> "Json":
    try:
        with open(path, "rb") as file:
            return dict(json.load(file))
    except (OSError, ValueError):
        return {}


def _take(path: str) -> "Json":
    note = _read(path)
    try:
        os.remove(path)
    except OSError:
        return {}
    return note
