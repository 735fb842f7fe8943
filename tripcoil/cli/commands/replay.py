"""tripcoil replay"""

import sys
from typing import Annotated

import msgspec
import typer

from tripcoil.cli.options import PolicyFile
from tripcoil.cli.terminal import failing_on, one_line, show_log
from tripcoil.collector.errors import Malformed
from tripcoil.collector.files import read_batches
from tripcoil.collector.translate import translate
from tripcoil.detectors.command import Action
from tripcoil.detectors.policy import Rulebook
from tripcoil.detectors.policy.file import PolicyError
from tripcoil.streams.encoders import load_encoder
from tripcoil.streams.policy_source import load_policy
from tripcoil.streams.replay import replay


def command(
    files: Annotated[list[str], typer.Argument(help="OTLP files or folders; - is standard input.")],
    policy: PolicyFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per session.")] = False,
) -> None:
    """Show what a policy would have done to recorded traces."""
    show_log()
    with failing_on(PolicyError, Malformed):
        book = Rulebook(load_policy(policy))
        requests = (translate(batch, book.policy, None) for batch in read_batches(files))
        archive = replay(requests, book, load_encoder(book.policy.loops, background=False))
    for summary in archive.summaries():
        if as_json:
            sys.stdout.buffer.write(msgspec.json.encode(archive.report(summary)) + b"\n")
            continue
        counts = summary.counts
        print(f"{one_line(summary.session)}: {counts.model_calls} model calls, {counts.tool_calls} tool calls")
        for each in archive.commands(summary.session):
            if each.action is not Action.RELEASE:
                print(f"  {each.action:8}{each.rule}: {one_line(each.reason)}")
