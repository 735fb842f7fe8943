"""docs/protocol.md says what the code does."""

import json
import re
import subprocess

import msgspec

from tests.support.parts import ROOT, program
from tripcoil.control.check_api.bodies import Check, CheckResponse, Report
from tripcoil.detectors.command import Command, Scope
from tripcoil.detectors.content.signature import call_signature, canonical

PROTOCOL = (ROOT / "docs" / "protocol.md").read_text()
VECTORS = re.findall(r"^\| `(\w+)` \| `(.+)` \| `(\[.+\])` \| `([0-9a-f]{16})` \|$", PROTOCOL, re.MULTILINE)


def test_the_vectors_are_the_cores():
    assert len(VECTORS) == 6
    for tool, arguments, form, signature in VECTORS:
        assert canonical(tool, json.loads(arguments)).decode() == form
        assert call_signature(tool, json.loads(arguments)) == signature


def test_the_javascript_on_the_page_gives_the_vectors():
    code = re.search(r"```js\n(const canonical.*?)```", PROTOCOL, re.DOTALL)[1]
    calls = "".join(f"console.log(signature('{tool}', {arguments}));" for tool, arguments, _, _ in VECTORS)
    script = f"const {{ createHash }} = require('node:crypto'); {code} {calls}"
    printed = subprocess.check_output([program("node", "see https://nodejs.org/"), "-e", script], text=True)
    assert printed.split() == [signature for *_, signature in VECTORS]


def test_every_field_and_scope_is_described():
    names = [*Check.__struct_fields__, *Report.__struct_fields__, *CheckResponse.__struct_fields__, *Scope]
    assert [name for name in names if f"`{name}`" not in PROTOCOL] == []
    example = re.search(r'```json\n(\{"v".*?)```', PROTOCOL, re.DOTALL)[1]
    assert msgspec.to_builtins(msgspec.json.decode(example, type=Command)) == json.loads(example)
