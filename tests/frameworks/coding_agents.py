"""Runs the real Claude Code, Gemini CLI and Codex once against a scripted model, with their other traffic off.

Each function takes a folder to work in and the user's settings, and returns the id of the session.
"""

import json

from tests.frameworks.environments import node_environment

TASK = "Find the invoices."


def claude_code(model, folder, settings, task=TASK):
    _write(folder / "home/.claude/settings.json", json.dumps(settings))
    environment = node_environment("coding-agents")
    launcher = environment.folder / "node_modules/@anthropic-ai/claude-code/cli-wrapper.cjs"
    command = [environment.interpreter, launcher, "-p", task, "--model", "claude-sonnet-4-5", "--output-format", "json"]
    printed = _run(command, folder, {**model.env, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})
    return json.loads(printed)["session_id"]


def gemini_cli(model, folder, settings, task=TASK):
    offline = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    _write(folder / "home/.gemini/settings.json", json.dumps(offline | settings))
    gemini = node_environment("coding-agents").bin / "gemini"
    env = {**model.env, "GEMINI_CLI_NO_RELAUNCH": "true"}  # or it starts itself a second time
    printed = _run([gemini, "--skip-trust", "-p", task, "-m", "gemini-2.5-flash", "-o", "json"], folder, env)
    return json.loads(printed)["session_id"]


def codex(model, folder, settings, *options, task=TASK, provider="scripted"):
    """`settings` is TOML text. The provider `openai` is the one that is built in."""
    _write(folder / "home/.codex/config.toml", settings)
    offline = [
        'model="gpt-4o-mini"',
        f'model_provider="{provider}"',
        f'openai_base_url="{model.url}"',
        f'model_providers.scripted={{name="scripted", base_url="{model.url}", env_key="OPENAI_API_KEY"}}',
        "check_for_update_on_startup=false",
        "analytics.enabled=false",
        "features.plugins=false",
        'otel.metrics_exporter="none"',
    ]
    command = [node_environment("coding-agents").bin / "codex", "exec", "--skip-git-repo-check", "--json", *options]
    printed = _run([*command, *(f"--config={setting}" for setting in offline), task], folder, model.env)
    return json.loads(printed.splitlines()[0])["thread_id"]


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _run(command, folder, env):
    env = {**env, "HOME": str(folder / "home")}
    with node_environment("coding-agents").start_command(command, env=env, cwd=folder) as process:
        stdout, stderr = process.communicate(timeout=240)
    assert process.returncode == 0, f"{stdout}\n{stderr}"
    return stdout
