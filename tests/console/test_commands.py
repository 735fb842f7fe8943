"""The commands that read a server, and what `override` says to a mistake."""

import json

import pytest

from tests.console.fleet import cli, stopped_loop
from tests.support.servers import OPERATOR_TOKEN, serving, tripcoil
from tests.support.traffic import unique


def test_an_operator_finds_a_loop_and_stops_it_from_the_terminal(server):
    run, stop = stopped_loop(server, unique("\x1b[2Jticket"), tool="fetch\x1b]0;title\x07")
    tail = run.session[-15:]
    listed = cli(server, "sessions", "--search", tail).stdout
    timeline = cli(server, "sessions", run.session).stdout
    killed = cli(server, "override", "kill", run.session, "-r", "loops\x1b[31m")
    audit, letters = cli(server, "audit").stdout, cli(server, "dead-letters").stdout

    assert listed.splitlines()[1].startswith("stopped") and "failed the same way" in listed
    assert stop["id"] in timeline and "no such invoice" in timeline
    assert killed.stdout.startswith("kill session=") and not killed.stderr
    assert "operator  kill" in audit.splitlines()[1] and tail in letters
    assert "\x1b" not in listed + timeline + killed.stdout + audit + letters
    assert json.loads(cli(server, "sessions", "--search", tail, "--json").stdout)["session"] == run.session
    assert "gpt-4o-mini" in cli(server, "spend", "--by", "model").stdout
    assert cli(server, "spend", "--csv").stdout.startswith("day,tenant,user,workflow,model,")
    assert cli(server, "labels").stdout.startswith("session,label")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("kill s1", "--reason"),
        ("kill -r x", "kill needs session"),
        ("kill s1 --workflow billing -r x", "one target"),
        ("stop-all billing -r x", "'billing'"),
        ("stop-all --tenant acme -r x", "takes no tenant"),
        ("kill s1 --for ever -r x", "duration"),
        ("kill s1 --for 0s -r x", "ttl_seconds"),
        ("raise-budget s1 --add 5 -r x", "LIMIT=AMOUNT"),
        ("raise-budget s1 --add dollars=5 -r x", "cost_usd"),
        ("raise-budget s1 --add cost_usd=nan -r x", "LIMIT=AMOUNT"),
        ("disable --risk R9 -r x", "risk"),
        ("reset --service nowhere -r x", "no such service"),
        ("approve nothing -r x", "no such staged action"),
        ("kill typo -r x", "no session 'typo' has been seen: check its id; to make it anyway, add --force"),
        ("lift nothing -r x", "no such command"),
    ],
)
def test_a_mistake_changes_nothing_and_is_named(server, words, cause):
    before = cli(server, "audit").stdout
    done = cli(server, "override", *words.split())
    assert done.exit_code == 2 and cause in done.stderr
    assert cli(server, "audit").stdout == before


def test_the_console_link_keeps_the_token_in_the_fragment(server):
    done = tripcoil("console", "--url", server.control, env={"TRIPCOIL_OPERATOR_TOKEN": OPERATOR_TOKEN})
    assert done.stdout == f"{server.control}/#/?token={OPERATOR_TOKEN}\n"


@pytest.mark.slow
def test_the_doctor_does_not_say_that_nothing_came_when_only_traces_are_missing(tmp_path):
    with serving(tmp_path) as server:
        server.as_agent("/v1/report", {"session": "s", "tool": "search"})
        said = cli(server, "doctor").stdout
    assert "received no traces" in said and "`tripcoil sessions`" in said
