"""The example for the Vercel AI SDK, which speaks only the wire protocol."""

import pytest

from tests.edges import scripts
from tests.edges.relay import Relay
from tests.frameworks.environments import node_environment
from tests.frameworks.scripted_model import ScriptedModel, call
from tests.support.parts import ROOT
from tests.support.traffic import unique
from tripcoil.detectors.command import MARKER

pytestmark = pytest.mark.slow
STOPPED = 3


def fetch(id):
    return call("fetch_invoice", id=id)


def run(server, script, session=None, url=None):
    session = session or unique()
    with ScriptedModel(script) as model:
        env = model.env | {"TRIPCOIL_URL": url or server.control}
        done = node_environment().run(ROOT / "examples/vercel/agent.mjs", session, env=env, check=False)
    return done, model, server.session(session)


def test_a_loop_is_nudged_refused_and_stopped(server):
    done, model, report = run(server, scripts.stubborn(fetch))
    scripts.assert_climbed(report, model)
    assert (done.returncode, done.stdout[:16]) == (STOPPED, "stopped (repeat)")


def test_a_model_that_heeds_the_nudge_finishes(server):
    done, _, report = run(server, scripts.heedful(fetch))
    assert (done.returncode, done.stdout, scripts.actions(report)) == (0, "Heeded.\n", ["nudge"])


def test_a_healthy_run_is_untouched(server):
    done, model, report = run(server, scripts.diligent(fetch, 40))
    assert (done.stdout, done.stderr, report["commands"]) == ("Done.\n", "", [])
    assert (report["tool_calls"], report["model_calls"], report["input_tokens"]) == (40, 41, model.usage.input)
    assert MARKER not in model.requests[-1].text


def test_an_operators_kill_arrives_mid_run(server):
    session = unique()
    done, model, report = run(
        server, scripts.diligent(fetch, 9, lambda _: server.override("kill", session=session)), session
    )
    assert (done.returncode, len(model.requests), report["tool_calls"]) == (STOPPED, 3, 2)


def test_the_server_dying_mid_run_harms_nothing(server):
    with Relay(server.control) as relay:
        done, model, _ = run(server, scripts.diligent(fetch, 6, lambda _: relay.cut()), url=relay.url)
    assert done.stdout == "Done.\n"
    assert sum("EUR" in result for result in model.requests[-1].results) == 6


def test_in_an_outage_a_write_that_a_glob_names_is_refused(server, tmp_path):
    (script := tmp_path / "outage.mjs").write_text(f"""
        import {{ tripcoil }} from '{(ROOT / "examples/vercel/tripcoil.mjs").as_uri()}';
        const tool = {{ execute: () => 'ran' }};
        const guard = tripcoil({{ session: '{unique()}', workflow: 'writer', url: '{server.control}' }});
        const {{ tools }} = guard({{ tools: {{ mcp__mail__send: tool, mcp__mail__search: tool, read: tool }} }});
        await tools.read.execute({{}}, {{}});
        globalThis.fetch = () => Promise.reject(new Error('the server is down'));
        for (const each of Object.values(tools)) console.log(await each.execute({{}}, {{}}).catch(() => 'refused'));
    """)
    assert node_environment().run(script).stdout.split() == ["refused", "ran", "ran"]
