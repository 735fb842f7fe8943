"""Plays one story in a coding agent, with the documented export of its logs and perhaps its hooks.

Each function gives the id of the session.
"""

import json

from tests.frameworks import coding_agents
from tests.support.servers import tripcoil


def claude_code(model, run, folder, settings, hooks):
    (folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"billing": {"type": "http", "url": run["mcp"]}}}))
    (helper := folder / ".claude/agents/helper.md").parent.mkdir(parents=True)
    helper.write_text("---\nname: helper\ndescription: A clerk.\n---\nAnswer.")
    settings = json.loads(settings) | hooks
    settings |= {"enableAllProjectMcpServers": True, "permissions": {"allow": ["mcp__billing", "Agent"]}}
    settings["env"] |= {"ENABLE_TOOL_SEARCH": "false", "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
    return coding_agents.claude_code(model, folder, settings, run["task"])


def gemini_cli(model, run, folder, settings, hooks):
    own = {"mcpServers": {"billing": {"httpUrl": run["mcp"], "trust": True}}, "model": {"disableLoopDetection": True}}
    return coding_agents.gemini_cli(model, folder, json.loads(settings) | hooks | own, run["task"])


def codex(model, run, folder, settings, hooks):
    (home := folder / "home/.codex").mkdir(parents=True)
    (home / "hooks.json").write_text(json.dumps(hooks or {"hooks": {}}))
    settings += (
        f'[mcp_servers.billing]\nurl = "{run["mcp"]}"\nrequired = true\ndefault_tools_approval_mode = "approve"\n'
    )
    return coding_agents.codex(model, folder, settings, "--dangerously-bypass-hook-trust", task=run["task"])


def hooks_for(program, folder, control):
    file, home = folder / "hooks", {"HOME": str(folder), "XDG_STATE_HOME": ""}
    done = tripcoil("hook", "install", program.replace("_", "-"), "--settings", file, "--url", control, env=home)
    assert done.returncode == 0, done.stderr
    return json.loads(file.read_text())
