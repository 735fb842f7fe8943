"""What can be shown of deploy/ with no container engine and no cluster."""

import json
import os
import re
import shutil
import subprocess

import pytest
import typer
import yaml

from tests.support.parts import ROOT, program
from tripcoil.cli.commands import serve
from tripcoil.streams.policy_source import load_policy

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
ROLES = {"collector", "processor", "control"}


def options_of(arguments):
    """As `serve` reads them after the image's entry point."""
    entry = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
    assert entry[:2] == ["tripcoil", "serve"]
    app = typer.Typer()
    app.command()(serve.command)
    return typer.main.get_command(app).make_context("serve", [*entry[2:], *arguments]).params


def compose(folder):
    command = [program("docker-compose", "install Docker Compose 2 or later"), "config", "--format", "json"]
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("TRIPCOIL_", "GRAFANA_"))}
    return subprocess.run(command, cwd=folder, env=clean, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "grafana", tmp_path / "grafana")
    return shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns(".env")) / "compose"


def test_compose_has_no_default_password(folder):
    assert "run ./make-secrets first" in compose(folder).stderr
    subprocess.run([folder / "make-secrets"], check=True)
    secrets = (folder / ".env").read_text()
    assert len(set(re.findall(r"=(\w{48})\n", secrets))) == 3 and (folder / ".env").stat().st_mode & 0o077 == 0
    assert subprocess.run([folder / "make-secrets"], capture_output=True).returncode
    assert (folder / ".env").read_text() == secrets


def test_compose_runs_each_role_on_loopback_with_files_that_exist(folder):
    subprocess.run([folder / "make-secrets"], check=True)
    done = compose(folder)
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [each for service in services.values() for each in service["volumes"] if each["type"] == "bind"]
    assert mounts and all(os.path.exists(each["source"]) for each in mounts)
    assert {options_of(services[role]["command"])["role"] for role in ROLES} == ROLES
    assert load_policy(folder / "policy/policy.yaml").mode == "shadow"


def test_prometheus_accepts_its_configuration(folder):
    shutil.copy(ROOT / "grafana/alerts/tripcoil.rules.yaml", folder)
    subprocess.run(
        [program("promtool", "install Prometheus"), "check", "config", folder / "prometheus.yaml"], check=True
    )


def test_kubernetes_runs_each_role_with_probes_in_shadow_mode(tmp_path):
    built = subprocess.check_output([program("kustomize", "install kustomize"), "build", DEPLOY / "kubernetes"])
    resources = list(yaml.safe_load_all(built))
    pods = [each["spec"]["template"] for each in resources if each["kind"] in ("Deployment", "StatefulSet")]
    assert {pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in pods} == ROLES
    for pod in pods:
        (container,) = pod["spec"]["containers"]
        options, ports = options_of(container["args"]), {p["name"]: p["containerPort"] for p in container["ports"]}
        assert options["role"] == pod["metadata"]["labels"]["app.kubernetes.io/component"]
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert options["control"].endswith(f":{ports[container[probe]['httpGet']['port']]}")
        assert f"USER {pod['spec']['securityContext']['runAsUser']}\n" in DOCKERFILE
    for service in (each["spec"] for each in resources if each["kind"] == "Service"):
        (pod,) = (pod for pod in pods if service["selector"].items() <= pod["metadata"]["labels"].items())
        assert {p["targetPort"] for p in service["ports"]} <= {p["name"] for p in pod["spec"]["containers"][0]["ports"]}
    (policy,) = (each["data"] for each in resources if each["metadata"]["name"] == "tripcoil-policy")
    (tmp_path / "policy.yaml").write_text(policy["policy.yaml"])
    assert load_policy(tmp_path / "policy.yaml").mode == "shadow"
