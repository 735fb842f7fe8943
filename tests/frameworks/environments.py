"""Cached environments that hold real agent frameworks, and a way to run a script in one.

done = python_environment().run(script, env=model.env)
done = node_environment().run(script, env=model.env)
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.parts import CACHE, ROOT, program

HERE = Path(__file__).parent

# The pins name only the frameworks. This holds everything that they depend on still, too.
PUBLISHED_BY = "2027-01-02"

# Scripts inherit only these, so that a developer's API keys and exporter settings never reach a framework.
INHERITED = ("PATH", "LANG", "TMPDIR")

NO_PHONING_HOME = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AGNO_TELEMETRY": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "MASTRA_TELEMETRY_DISABLED": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NO_GCE_CHECK": "true",
    # Traces go to OpenAI unless this is set. A script that replaces the SDK's trace processors may set it to 0.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "TRACELOOP_METRICS_ENABLED": "false",
    "TRACELOOP_TELEMETRY": "false",
}


@dataclass(frozen=True)
class Environment:
    folder: Path
    bin: Path
    interpreter: str

    def variables(self, home, env=None):
        return {
            **{name: os.environ[name] for name in INHERITED if name in os.environ},
            **NO_PHONING_HOME,
            "HOME": str(home),
            "PYTHONPATH": str(ROOT),
            "PYTHONUNBUFFERED": "1",
            **(env or {}),
        }

    @contextmanager
    def start(self, script, *arguments, env=None, **popen):
        """The running script, for a test that talks to it. Its output is piped, unless `popen` says otherwise."""
        with self.start_command([self.interpreter, script, *arguments], env=env, **popen) as process:
            yield process

    @contextmanager
    def start_command(self, command, env=None, **popen):
        """A running command, such as `[environment.bin / "litellm", ...]`, in an empty home. Killed on the way out."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
            subprocess.Popen(
                [str(word) for word in command],
                env=self.variables(home, env),
                **{"cwd": home, "text": True, **pipes, **popen},
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def run(self, script, *arguments, env=None, check=True, timeout=240):
        """The finished script, with `stdout` and `stderr` as text."""
        with self.start(script, *arguments, env=env) as process:
            stdout, stderr = process.communicate(timeout=timeout)
        assert not (check and process.returncode), f"{script} exited with {process.returncode}:\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


class PythonEnvironment(Environment):
    def variables(self, home, env=None):
        quicker = {
            "PYTHONPATH": f"{ROOT}{os.pathsep}{HERE / 'startup'}",
            "SSL_CERT_DIR": str(home),  # nothing here speaks TLS, and each new client would load every certificate
        }
        return super().variables(home, quicker | (env or {}))


class NodeEnvironment(Environment):
    @contextmanager
    def start(self, script, *arguments, env=None, **popen):
        # Node looks for packages above the importing file, so a copy of the script's folder runs beside node_modules.
        script = Path(script)
        with tempfile.TemporaryDirectory(dir=self.folder) as copy:
            shutil.copytree(script.parent, copy, dirs_exist_ok=True)
            with super().start(Path(copy, script.name), *arguments, env=env, **popen) as process:
                yield process


def python_environment(group="frameworks"):
    """A venv with one group of pyproject.toml, in which this checkout's tripcoil can be imported."""
    uv = program("uv", "see https://docs.astral.sh/uv/")
    groups, project = HERE / "pyproject.toml", ROOT / "pyproject.toml"
    pins = tomllib.loads(groups.read_text())["dependency-groups"][group]
    needs = tomllib.loads(project.read_text())["project"]["dependencies"]

    def build(folder):
        _install([uv, "venv", "--python", sys.executable, folder], folder)
        wanted = ["-r", project, "--group", f"{groups}:{group}", "--exclude-newer", PUBLISHED_BY]
        _install([uv, "pip", "install", "--python", folder, *wanted], folder)

    folder = cached(group, [sys.version, *pins, *needs], build)
    return PythonEnvironment(folder, folder / "bin", str(folder / "bin" / "python"))


def node_environment(name="vercel-ai"):
    """The packages of node/NAME/package.json."""
    node, npm = (program(tool, "see https://nodejs.org/") for tool in ("node", "npm"))
    manifest = HERE / "node" / name / "package.json"

    def build(folder):
        shutil.copy(manifest, folder)
        _install([npm, "install", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"], folder)

    folder = cached(name, [manifest.read_text()], build)
    return NodeEnvironment(folder, folder / "node_modules" / ".bin", node)


def java_environment(pom):
    """A folder of the jars that a Maven project depends on."""
    java, mvn = program("java", "install Java 17 or later"), program("mvn", "install Maven")

    def build(folder):
        _install(
            [mvn, "--batch-mode", "-f", pom, "dependency:copy-dependencies", f"-DoutputDirectory={folder}"], folder
        )

    folder = cached("java", [pom.read_text()], build)
    return Environment(folder, folder, java)


def cached(name, pins, build):
    key = hashlib.sha256("\n".join(pins).encode()).hexdigest()[:12]
    folder = CACHE / "environments" / f"{name}-{key}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # The mark is written last, so an interrupted build starts afresh.
        if not (ready := folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            ready.touch()
    return folder


def _install(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"could not build {folder}:\n{done.stderr}"
