"""tripcoil doctor"""

import sys
from typing import Annotated

import msgspec
import typer

from tripcoil.cli.client import OperatorClient
from tripcoil.cli.options import DEFAULT_CONTROL_URL, DEFAULT_DATA_DIR, ControlUrl, DataDir, PolicyFile
from tripcoil.cli.terminal import fail, failing_on, one_line, show_log
from tripcoil.collector.doctor import Diagnosis, diagnose
from tripcoil.collector.errors import Malformed
from tripcoil.collector.files import read_batches
from tripcoil.collector.traffic_stats import TrafficStats
from tripcoil.detectors.policy.file import PolicyError
from tripcoil.streams.policy_source import load_policy


def command(
    files: Annotated[
        list[str] | None, typer.Argument(help="OTLP files or folders. With none, the running server is asked.")
    ] = None,
    policy: PolicyFile = None,
    url: ControlUrl = DEFAULT_CONTROL_URL,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per service.")] = False,
) -> None:
    """Say what each service's traces lack, and how to fix it. Exits with 1 if no agent was found."""
    show_log()
    with failing_on(PolicyError, Malformed, msgspec.DecodeError):
        if files:
            traffic, chosen = TrafficStats(sample=False), load_policy(policy)
            for batch in read_batches(files):
                traffic.add(batch, chosen, None)
            services = diagnose(traffic, chosen)
        elif policy:
            fail("--policy needs files: a server is examined under its own policy")
        else:
            services = msgspec.json.decode(OperatorClient(url, data_dir).download("doctor"), type=list[Diagnosis])
    if as_json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(services))
    else:
        print("\n\n".join(map(_described, services)) or _nothing_came(bool(files)))
    raise typer.Exit(0 if any(each.recognised for each in services) else 1)


def _described(service: Diagnosis) -> str:
    lines = [f"{one_line(service.service)}: {', '.join(service.recognised) or 'no agent found'}"]
    lines.append(
        f"  {service.model_calls:,} model calls and {service.tool_calls:,} tool calls"
        f" in {service.records:,} spans and log records"
    )
    for finding in service.findings:
        lines += ["", f"  {one_line(finding.problem)}"]
        lines += [f"    Blinds: {one_line(finding.blinds)}", f"    Fix:    {one_line(finding.fix)}"]
    return "\n".join(lines if service.findings else [*lines, "  Nothing is missing."])


def _nothing_came(from_files: bool) -> str:
    if from_files:
        return "There are no spans or log records in these files."
    return (
        "The server has received no traces since it started. Set OTEL_EXPORTER_OTLP_ENDPOINT to the address that"
        " `tripcoil serve` printed, run the agent, and ask again.\n"
        "A Guard or a hook needs no traces: `tripcoil sessions` shows what they have sent."
    )
