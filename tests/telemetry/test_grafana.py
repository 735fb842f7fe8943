"""No Grafana runs here. Its files are held to its conventions, and their queries are run by a real Prometheus."""

import itertools
import json
import re
import subprocess
import sys
import time
from urllib.parse import urlencode

import pytest
import yaml

from tests.support.parts import ROOT, eventually, free_port, program
from tests.support.servers import request
from tests.support.traffic import Run

GRAFANA = ROOT / "grafana"
FILES = sorted((GRAFANA / "dashboards").glob("*.json"))
BOARDS = [json.loads(path.read_text()) for path in FILES]
RULES = GRAFANA / "alerts/tripcoil.rules.yaml"
UNITS = {"short", "none", "s", "ops", "recps", "Bps", "bytes", "percentunit", "currencyUSD"}
INSTALL = "install Prometheus"
every_board = pytest.mark.parametrize("board", BOARDS, ids=[path.stem for path in FILES])


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def alerts():
    return [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]


def test_the_committed_json_is_what_the_generator_makes():
    script = "import json, grafana.generate as g; print(json.dumps(g.dashboards()))"
    made = json.loads(subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=True).stdout)
    assert {path.name: path.read_text() for path in FILES} == made, "run `python -m grafana.generate`"


@every_board
def test_panels_are_described_and_have_units(board):
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
    for panel in panels(board):
        assert panel["title"] and panel["description"], panel["title"]
        assert panel["fieldConfig"]["defaults"]["unit"] in UNITS, panel["title"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"]) > 0


@every_board
def test_panels_tile_the_grid(board):
    places = [panel["gridPos"] for panel in board["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert sorted(cells) == list(itertools.product(range(24), range(max(y for _, y in cells) + 1)))


@every_board
def test_queries_follow_the_variables(board):
    declared = {variable["name"] for variable in board["templating"]["list"]}
    assert set(re.findall(r"\$\{?([a-z]+)", json.dumps(board))) == declared
    for target in (target for panel in panels(board) for target in panel["targets"]):
        query = target["expr"]
        assert all('job=~"$job", instance=~"$instance"' in each for each in re.findall(r"\{.*?\}", query)), query
        assert all(each == "$__rate_interval" for each in re.findall(r"\brate\(\w+\{.*?\}\[(.*?)\]", query)), query


def test_every_alert_has_a_test_and_passes_it():
    tests = GRAFANA / "alerts/tripcoil.test.yaml"
    assert {rule["alert"] for rule in alerts()} == set(re.findall(r'alertname="(\w+)"', tests.read_text()))
    done = subprocess.run([program("promtool", INSTALL), "test", "rules", tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def ask(fleet, tmp_path):
    """Calls the API of a Prometheus that scrapes the fleet."""
    targets = [server.control.removeprefix("http://") for server in fleet.servers]
    job = {"job_name": "tripcoil", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    (tmp_path / "prometheus.yaml").write_text(yaml.dump({"scrape_configs": [job], "rule_files": [str(RULES)]}))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]

    def call(path, **parameters):
        try:
            status, answer = request(f"http://{address}/api/v1/{path}?{urlencode(parameters)}")
        except OSError:
            return None
        assert status in (200, 503), answer
        return answer["data"] if status == 200 else None

    with subprocess.Popen(
        [program("prometheus", INSTALL), *options], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield call
        finally:
            process.terminate()


def filled(query):
    values = {"__range": "1h", "__interval": "1m", "__rate_interval": "1m"}
    return re.sub(r"\$(\w+)", lambda found: values.get(found[1], ".+"), query)


def shown(ask, target):
    """The numbers that the panel would get."""
    now = time.time()
    if target.get("instant"):
        points = [each["value"] for each in ask("query", query=filled(target["expr"]))["result"]]
    else:
        found = ask("query_range", query=filled(target["expr"]), start=now - 60, end=now, step=1)["result"]
        points = [point for each in found for point in each["values"]]
    return [float(value) for _, value in points if value != "NaN"]


def keep_working(fleet):
    run = Run(workflow="billing")
    run.tool("search")
    fleet.collector.export(run.take())


@pytest.mark.slow
def test_every_panel_has_data_from_a_live_server(fleet, ask):
    eventually(lambda: len((ask("query", query="tripcoil_ready") or {}).get("result", [])) == len(fleet.servers))
    named = {(b["uid"], p["title"], t["refId"]): t for b in BOARDS for p in panels(b) for t in p["targets"]}
    empty, deadline = dict(named), time.monotonic() + 40
    while empty and time.monotonic() < deadline:
        keep_working(fleet)  # a rate needs a series that rises between two scrapes
        empty = {name: target for name, target in empty.items() if not shown(ask, target)}
    assert not list(empty)

    # First events count, and what two control processes both report does not count twice.
    assert shown(ask, named["tripcoil-fleet", "Incidents", "A"]) == [3]
    assert shown(ask, named["tripcoil-fleet", "Services down", "A"]) == [1]
    assert shown(ask, named["tripcoil-cost", "Cost per successful task", "A"]) == [pytest.approx(0.16)]

    for variable in (each for board in BOARDS for each in board["templating"]["list"] if each["type"] == "query"):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
        assert ask(f"label/{label}/values", **{"match[]": selector}), variable["name"]
    alerted_on = {name for rule in alerts() for name in re.findall(r"tripcoil_\w+", rule["expr"])}
    assert alerted_on <= set(ask("label/__name__/values"))
    for server in fleet.servers:
        text = request(f"{server.control}/metrics")[1]
        done = subprocess.run([program("promtool", INSTALL), "check", "metrics"], input=text, text=True)
        assert done.returncode == 0
