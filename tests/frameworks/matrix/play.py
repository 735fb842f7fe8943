"""Plays some of a set-up's cells in one process of the real framework, and notes what the model was asked."""

import json
import re
import shutil
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tests.frameworks import stories
from tests.frameworks.environments import java_environment, node_environment, python_environment
from tests.frameworks.matrix import programs
from tests.frameworks.matrix.setups import EXAMPLE
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.frameworks.stuck_run import EXAMPLES, stuck_script
from tests.support.parts import eventually, free_port

HERE = Path(__file__).parent
LATENCY = 1.0  # seconds for each of the model's replies
ENDLESS = 40  # calls in a loop that an adapter must end
PATIENCE = 900

# The examples export every half second. The matrix takes the exporters' default, which is harder.
EDITS = {
    r"((?:schedule_delay_millis=|scheduledDelayMillis: |(?:DELAY|INTERVAL)\W+|schedule-delay=)500)": r"\g<1>0",
    r"flush_interval=0\.5": "flush_interval=5",
    r"await (\w+\.shutdown\(\));": r"globalThis.shutdown = () => \1;",  # the stories come first
}


def play(setup, cells, otlp, control=None, env=None, through=None):
    """The truth of each run, by its ticket. A guarded cell's Guard connects to `control`.

    `through(model)` gives what the agents call in the model's place, which must end their loops.
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedModel(_script({cell.ticket for cell in cells if cell.guarded or through})) as model,
        (through or nullcontext)(model) as provider,
    ):
        folder = Path(folder)
        env = {
            "OTEL_SERVICE_NAME": "billing",
            "OTEL_EXPORTER_OTLP_ENDPOINT": otlp,
            "OPENAI_AGENTS_DISABLE_TRACING": "0",  # the examples replace the export to OpenAI
            "PRICES": str(folder / "none.json"),
            **provider.env,
            **setup.env,
            **(env or {}),
        }
        with _mcp_server(setup, env) if any(cell.mcp for cell in cells) else nullcontext() as mcp:
            runs = [
                {**vars(cell), "ticket": cell.ticket, "mcp": mcp if cell.mcp else None}
                | {"task": stories.STORIES[cell.story].task(cell.ticket)}
                for cell in cells
            ]
            example = _copy_examples(folder, otlp) / setup.example
            if setup.is_program:
                outcomes = _run_program(setup, provider, runs, example, control)
            else:
                outcomes = _run_framework(setup, runs, example, control, env)
    asked = {ticket: [] for ticket in [EXAMPLE, *outcomes]}
    for request in model.requests:
        asked[stories.ticket_of(request) or EXAMPLE].append(request)
    return {ticket: _truth(asked[ticket]) | outcome for ticket, outcome in outcomes.items()}, model


def _run_framework(setup, runs, example, control, env):
    endings = example.with_name("endings")
    plan = {"agent": setup.agent, "naming": setup.naming, "runs": runs, "control": control}
    printed = _drive(setup, example.parent, json.dumps(plan | {"example": str(example), "endings": str(endings)}), env)
    ended = {EXAMPLE: stories.DONE if stories.DONE in printed else printed} | json.loads(endings.read_text())
    return {ticket: {"ending": ending} for ticket, ending in ended.items()}


def _run_program(setup, model, runs, example, control):
    def outcome(run):
        (folder := example.with_name(run["ticket"])).mkdir()
        hooks = programs.hooks_for(setup.agent, folder, control) if run["guarded"] else {}
        return run["ticket"], {
            "session": getattr(programs, setup.agent)(model, run, folder, example.read_text(), hooks)
        }

    with ThreadPoolExecutor(3) as pool:
        return dict(pool.map(outcome, runs))


def _script(guarded):
    brief, endless = stories.script(LATENCY), stories.script(LATENCY, ENDLESS)
    example = stuck_script(lambda id: call("fetch_invoice", id=id))

    def reply_to(request):
        ticket = stories.ticket_of(request)
        return (example if ticket is None else endless if ticket in guarded else brief)(request)

    return reply_to


def _truth(requests):
    if requests[1:] and "Tell me when" in requests[0].text:
        assert "percent" in requests[-1].text[len(requests[0].text) :], (
            f"the tools do not work: {requests[-1].text[-500:]}"
        )
    return {
        "model_calls": len(requests),
        "input_tokens": sum(request.usage.input for request in requests),
        "output_tokens": sum(request.usage.output for request in requests),
        "asked_at": [
            round(request.answered_at, 3)
            for request in requests
            for asked in request.reply.calls
            if asked.name not in stories.FINISHING
        ],
    }


def _copy_examples(folder, otlp):
    for path in EXAMPLES.glob("*.*"):
        text = path.read_text().replace("http://127.0.0.1:4318", otlp)
        for pattern, replacement in EDITS.items():
            text = re.sub(pattern, replacement, text)
        (folder / path.name).write_text(text)
    return folder


def _drive(setup, folder, plan, env):
    if setup.example.endswith(".py"):
        environment, command = python_environment(setup.environment), ["-m", "tests.frameworks.matrix.driver"]
    elif setup.example.endswith(".mjs"):
        shutil.copytree(HERE / "agents", folder / "agents")
        environment, command = node_environment(setup.environment), [shutil.copy(HERE / "driver.mjs", folder)]
    else:
        environment = java_environment(HERE / "agents" / "pom.xml")
        command = ["-XX:TieredStopAtLevel=1", "-cp", environment.folder / "*", HERE / "agents" / setup.agent]
    return environment.run(*command, plan, env=env, timeout=PATIENCE).stdout


@contextmanager
def _mcp_server(setup, env):
    port, traced = free_port(), ["--traces"] if setup.variant == "mcp_server" else []
    name = {"OTEL_SERVICE_NAME": "ledger"}
    with python_environment().start(
        HERE.parent / "mcp_billing.py", port, *traced, env=env | name, stderr=None
    ) as server:
        eventually(lambda: server.poll() is not None or _is_open(port), timeout=PATIENCE)
        yield f"http://127.0.0.1:{port}/mcp"
        if traced:
            server.send_signal(signal.SIGINT)  # it exports its last spans on the way out
            server.wait(PATIENCE)


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
