"""`tripcoil hook`: lets a coding agent ask before each tool call and report after it.

A process starts for every event, so this package imports little, and nothing from the rest of tripcoil. That is
why it has no argparse, pathlib or http.client, and spells out `TYPE_CHECKING` instead of importing typing.
"""

import json
import os
import sys

from tripcoil.hook.agents import AGENTS
from tripcoil.hook.client import DEFAULT_URL, HookClient
from tripcoil.hook.events import Hook
from tripcoil.hook.state_files import StateFiles

USAGE = f"""Usage: tripcoil hook install|uninstall [AGENT] [OPTIONS], or tripcoil hook AGENT [OPTIONS]

AGENT is one of {", ".join(AGENTS)}.

  install     Add the hooks to the agent's settings, keeping what is there. Default: every agent that has a folder
  uninstall   Take them out again
  AGENT       Answer one hook event, which is read from standard input. The agent runs this

  --url URL        The server's control address. Default: TRIPCOIL_URL, else {DEFAULT_URL}
  --workflow NAME  The policy's workflow. Default: TRIPCOIL_WORKFLOW, else the agent's name
  --tenant NAME    Default: TRIPCOIL_TENANT
  --settings FILE  The file to change, such as a project's .claude/settings.local.json. Default: your own

The token, if the server needs one, is TRIPCOIL_AGENT_TOKEN."""
_OPTIONS = ("url", "workflow", "tenant")


def main(arguments: list[str]) -> int:
    """Never returns 2, which every agent takes as a refusal of the call."""
    if "--help" in arguments:
        print(USAGE)
        return 0
    try:
        names, given = _parsed(arguments)
        if names[:1] in (["install"], ["uninstall"]):
            from tripcoil.hook import install

            return install.main(names[0] == "install", names[1:], given)
        hook = _configured(names, given)
        if sys.stdin.isatty():
            raise ValueError("the agent runs this command, and writes the event to its standard input")
        output = hook.on(json.loads(sys.stdin.buffer.read()))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = f"the event lacks {error}" if isinstance(error, KeyError) else error
        print(f"tripcoil hook: {ascii(str(problem))[1:-1]}\n{USAGE.splitlines()[0]}", file=sys.stderr)
        return 1
    if output:
        print(json.dumps(output))
    return 0


def _parsed(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    names, given = [], {}
    while words:
        if not (word := words.pop(0)).startswith("-"):
            names.append(word)
        elif word[2:] in (*_OPTIONS, "settings") and words:
            given[word[2:]] = words.pop(0)
        else:
            raise ValueError(f"{word} is not an option, or lacks its value")
    return names, given


def _configured(names: list[str], given: dict[str, str]) -> Hook:
    if len(names) != 1 or names[0] not in AGENTS:
        raise ValueError(f"name one agent: {', '.join(AGENTS)}")
    options = {name: os.environ.get(f"TRIPCOIL_{name.upper()}", "") for name in _OPTIONS} | given
    url, workflow = options["url"] or DEFAULT_URL, options["workflow"] or names[0]
    labels = {"workflow": workflow, "tenant": options["tenant"], "run": os.environ.get("TRIPCOIL_RUN", "")}
    server = HookClient(url, os.environ.get("TRIPCOIL_AGENT_TOKEN", "").strip())
    return Hook(AGENTS[names[0]], server, StateFiles(url), labels)
