"""`tripcoil hook install` and `uninstall`: edit a coding agent's settings, and leave all else in them as it is."""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
import unicodedata
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from tripcoil.hook import json_text
from tripcoil.hook.agents import AGENTS
from tripcoil.hook.client import HookClient
from tripcoil.hook.state_files import StateFiles

_MARKS = {b"\xef\xbb\xbf": "utf-8", b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*\"""")
_SHELL_CODE = re.compile(r"^\s*(env\s+)?\w+=|[;&|<>`]|\$\(")


def main(installing: bool, names: list[str], options: dict[str, str]) -> int:
    given = options.pop("settings", None)
    if unknown := [name for name in names if name not in AGENTS]:
        raise ValueError(f"{unknown[0]} is not one of {', '.join(AGENTS)}")
    if given and len(names) != 1:
        raise ValueError("with --settings, name one agent")
    if "url" in options:
        HookClient(options["url"], "")
    if not (names := names or [name for name in AGENTS if _settings_of(name).parent.is_dir()]):
        raise ValueError(f"found no agent's folder, so name one: {', '.join(AGENTS)}")
    status = 0
    for name in names:
        path = Path(given).expanduser() if given else _settings_of(name)
        try:
            print(_edit(name, path, options if installing else None))
        except (OSError, ValueError, RecursionError) as error:
            print(
                f"tripcoil hook: {path} was not changed: {getattr(error, 'strerror', None) or error}", file=sys.stderr
            )
            status = 1
    return status


def _settings_of(name: str) -> Path:
    variable, default, file = AGENTS[name].settings
    return Path(os.environ.get(variable) or default, file).expanduser()


def _command(name: str, options: dict[str, str]) -> str:
    """With a full path, since an agent's PATH may not be that of this shell."""
    program = shutil.which("tripcoil", path=os.path.dirname(sys.executable))
    words = [Path(program).as_posix()] if program else [Path(sys.executable).as_posix(), "-P", "-m", "tripcoil"]
    return shlex.join([*words, "hook", name, *(f"--{option}={value}" for option, value in options.items())])


def _options_in(name: str, settings: dict[str, Any]) -> dict[str, str]:
    """Those of the hooks that are there, so that installing again does not point them at another server."""
    found = {}
    for *_, command in _ours(name, settings):
        with suppress(ValueError):  # an open quote
            words = shlex.split(command)
            for word, following in pairwise([*words, ""]):
                option, equals, value = word.partition("=")
                if option in ("--url", "--workflow", "--tenant") and "$" not in (
                    value := value if equals else following
                ):
                    found[option[2:]] = value
    return found


def _decoded(content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not {encoding.upper()}: save the file as UTF-8") from None


def _edit(name: str, path: Path, options: dict[str, str] | None) -> str:
    """With None for options the hooks are taken out. Returns what to tell the person."""
    agent, real, notes = AGENTS[name], path.resolve(), StateFiles("")
    before = real.read_bytes() if real.exists() else None
    mark = next((mark for mark in _MARKS if (before or b"").startswith(mark)), b"")
    original = _decoded((before or b"")[len(mark) :], encoding := _MARKS.get(mark, "utf-8"))
    text = original if json_text.without_comments(original).strip() else f"{original}\n{{}}\n".lstrip()
    settings = _parsed(name, text, agent.reads_comments or options is None)
    command = None if options is None else _command(name, _options_in(name, settings) | options)
    if command and not _ours(name, settings):  # what is there now stays when the hooks go, even if it is empty
        kept = [*[""] * (before is not None), *{"hooks"} & settings.keys(), *settings.get("hooks", ())]
        notes.write({"kept": kept}, "settings", str(real))
    kept = notes.read("settings", str(real)).get("kept", [""])
    wanted = {event: agent.group(event, command) for event in agent.events} if command else {}
    text = _with_hooks(name, _without_hooks(name, text, wanted, kept), wanted)

    if not command and _settings(text) == settings:
        said = f"{path} has no hooks that `tripcoil hook install` wrote."
    elif not command and "" not in kept and text.strip() == "{}":
        real.unlink()
        said = f"Removed {path}, which held nothing else."
    else:
        after = mark + text.encode(encoding) if agent.reads_byte_order_marks else text.encode()
        if after != before:
            _replace(real, before, after)
        said = f"{'Added the hooks to' if command else 'Removed the hooks from'} {path}."
        said = f"{path} already has the hooks." if after == before else said
    return " ".join([said, *_advice(name, _settings(text), bool(command))])


def _advice(name: str, settings: dict[str, Any], installed: bool) -> list[str]:
    if not installed:
        return ["It still runs tripcoil in a command of your own."] * bool(_ours(name, settings))
    match settings:
        case {"disableAllHooks": True} | {"hooksConfig": {"enabled": False}}:
            return ["That file turns all hooks off, so tripcoil sees nothing until you turn them on."]
    trust = " Trust them when Codex asks you to review them." * (name == "codex")
    return [f"They need `tripcoil serve`, and hold from the agent's next start.{trust}"]


def _settings(text: str) -> dict[str, Any]:
    return dict(json.loads(json_text.without_comments(text)))


def _parsed(name: str, text: str, with_comments: bool) -> dict[str, Any]:
    """Hooks in a file that the agent cannot read would never run, and it may not say so."""
    try:
        settings = json.loads(json_text.without_comments(text) if with_comments else text)
    except json.JSONDecodeError as error:
        rest, problem = text[error.pos :].lstrip(", \t\r\n"), error.msg
        if (
            rest.startswith(("]", "}"))
            and json_text.without_comments(text)[: error.pos + 1].rstrip("]} \t\r\n")[-1:] == ","
        ):
            problem = "remove the comma before the closing bracket"
        elif rest.startswith(("//", "/*")):
            problem = "remove the comment"
        elif "\0" in text:
            problem = "save the file as UTF-8"
        elif not rest[:1].isascii():
            problem = f"retype the {unicodedata.name(rest[0], 'character').lower()} as a plain character"
        raise ValueError(f"line {error.lineno} is not JSON that {name} can read: {problem}") from None
    if not isinstance(settings, dict) or not isinstance(hooks := settings.get("hooks", {}), dict):
        raise ValueError("the settings and their `hooks` must each be a JSON object")
    if wrong := [event for event in AGENTS[name].events if not isinstance(hooks.get(event, []), list)]:
        raise ValueError(f"`hooks.{wrong[0]}` must be a list")
    return settings


def _ours(name: str, settings: dict[str, Any]) -> list[tuple[str, int, int, str]]:
    """The event, group, place and command of each hook that runs tripcoil."""
    return [
        (event, number, place, hook["command"])
        for event, groups in settings.get("hooks", {}).items()
        for number, group in enumerate(groups if isinstance(groups, list) else ())
        if isinstance(group, dict) and isinstance(group.get("hooks"), list)
        for place, hook in enumerate(group["hooks"])
        if isinstance(hook, dict) and isinstance(hook.get("command"), str)
        if re.search(rf"""(^|[\s/\\'"])(?i:tripcoil(\.exe)?)['"]?\s+hook\s.*\b{name}\b""", hook["command"])
    ]


def _without_hooks(name: str, text: str, wanted: dict[str, Any], kept: list[str]) -> str:
    """Those in `wanted` stay, and so does one that the person has wrapped in shell code."""
    for event, number, place, command in reversed(_ours(name, _settings(text))):
        hooks = _settings(text)["hooks"]
        group, path = hooks[event][number], ("hooks", event, number, "hooks", place)
        is_wanted = group == wanted.get(event) and hooks[event].index(group) == number
        if is_wanted or _SHELL_CODE.search(_QUOTED.sub("", command)):
            continue
        depth = 5 if len(group["hooks"]) > 1 else 3
        if depth == 3 and len(hooks[event]) == 1 and event not in (*kept, *wanted):
            depth = 1 if len(hooks) == 1 and "hooks" not in kept else 2
        text = json_text.removed(text, path[:depth])
    return text


def _with_hooks(name: str, text: str, wanted: dict[str, Any]) -> str:
    covered = {event for event, *_ in _ours(name, _settings(text))}
    for event in (event for event in wanted if event not in covered):
        if (hooks := _settings(text).get("hooks")) is None:
            text = json_text.appended(text, (), {event: [wanted[event]]}, "hooks")
        elif event in hooks:
            text = json_text.appended(text, ("hooks", event), wanted[event])
        else:
            text = json_text.appended(text, ("hooks",), [wanted[event]], event)
    return text


def _replace(path: Path, before: bytes | None, after: bytes) -> None:
    """The agent sees the old file or the new one, and never a part."""
    if before is not None and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise ValueError("it is read-only")
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(after)
            file.flush()
            os.fsync(descriptor)
        if before is not None:
            shutil.copymode(path, draft)
            if (owner := path.stat()).st_uid != os.stat(draft).st_uid:
                shutil.chown(draft, owner.st_uid, owner.st_gid)
        if (path.read_bytes() if path.exists() else None) != before:
            raise ValueError("another program changed it meanwhile; try again")
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
