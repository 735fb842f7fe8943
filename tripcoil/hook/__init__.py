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

USAGE = f"""Usage: tripcoil hook {"|".join(AGENTS)} [--url URL] [--workflow NAME] [--tenant NAME]

Answer one hook event of a coding agent, which is read from standard input.

  --url       The server's control address. Default: TRIPCOIL_URL, else {DEFAULT_URL}
  --workflow  The policy's workflow. Default: TRIPCOIL_WORKFLOW, else the agent's name
  --tenant    Default: TRIPCOIL_TENANT

The token, if the server needs one, is TRIPCOIL_AGENT_TOKEN."""


def main(arguments: list[str]) -> int:
    """Never returns 2, which every agent takes as a refusal of the call."""
    if "--help" in arguments:
        print(USAGE)
        return 0
    try:
        hook = _configured(arguments)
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


def _configured(arguments: list[str]) -> Hook:
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    options = {name: os.environ.get(f"TRIPCOIL_{name.upper()}", "") for name in ("url", "workflow", "tenant")}
    names = []
    while words:
        if not (word := words.pop(0)).startswith("-"):
            names.append(word)
        elif word[2:] in options and words:
            options[word[2:]] = words.pop(0)
        else:
            raise ValueError(f"{word} is not an option, or lacks its value")
    if len(names) != 1 or names[0] not in AGENTS:
        raise ValueError(f"name one agent: {', '.join(AGENTS)}")
    url, workflow = options["url"] or DEFAULT_URL, options["workflow"] or names[0]
    labels = {"workflow": workflow, "tenant": options["tenant"], "run": os.environ.get("TRIPCOIL_RUN", "")}
    server = HookClient(url, os.environ.get("TRIPCOIL_AGENT_TOKEN", "").strip())
    return Hook(AGENTS[names[0]], server, StateFiles(url), labels)
