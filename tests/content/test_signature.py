import dataclasses
import hashlib
import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import parts
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.content.signature import _Writer, canonical, is_plain, written_ahead

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=10,
)
IN_JAVASCRIPT = """
const write = (v) => Array.isArray(v) ? `[${v.map(write)}]` : v && typeof v === "object"
  ? `{${Object.keys(v).sort().map((key) => `${JSON.stringify(key)}:${write(v[key])}`)}}` : JSON.stringify(v);
console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0, "utf8")).map(write)));
"""


def test_it_is_a_hash_of_canonical_json():
    written = '["pay",{"a":[1,0.5,null],"b":"é\\n"}]'
    assert (
        call_signature("pay", {"b": "é\n", "a": (1.0, 0.5, None)}) == hashlib.sha256(written.encode()).hexdigest()[:16]
    )


@pytest.mark.parametrize(
    ("number", "written"),
    [
        (-0.0, "0"),
        (1e16, "10000000000000000"),
        (1e21, "1e+21"),
        (1.5e-5, "0.000015"),
        (1e-7, "1e-7"),
        (float("nan"), "null"),
    ],
)
def test_numbers_are_written_as_javascript_writes_them(number, written):
    assert canonical("t", number) == f'["t",{written}]'.encode()


def test_javascript_computes_the_same():
    node = parts.program("node", "install Node.js")
    values = [{"\U0001f600": 1, "\ufb33": 2, "": "\ud800\x00\x7f\u2028"}]

    @settings(max_examples=150, derandomize=True, database=None)
    @given(JSON)
    def collect(value):
        values.append(value)

    collect()
    calls = json.dumps([["t", value] for value in values]).encode()
    theirs = json.loads(
        subprocess.run([node, "-e", IN_JAVASCRIPT], input=calls, capture_output=True, check=True).stdout
    )
    assert theirs == [canonical("t", value).decode() for value in values]


def test_an_object_is_signed_as_the_json_that_it_was_made_from():
    @dataclasses.dataclass
    class Address:
        city: str

    assert call_signature("ship", {"to": Address("Oslo")}) == call_signature("ship", {"to": {"city": "Oslo"}})


def test_arguments_that_cannot_be_written_out_are_unknown():
    endless = []
    endless += [endless, endless]
    assert call_signature("t", endless) == ""


LIKE_NUMBERS = st.lists(st.sampled_from(["1.0", "-0.0", "2e-6", "1e16", ",", "]", '"', "\\", "\x1e", "é"])).map("".join)
PLAIN = st.recursive(
    st.floats() | st.floats(1e-7, 1e-4) | st.integers().map(float) | st.integers() | st.none() | LIKE_NUMBERS,
    lambda inner: st.lists(inner) | st.dictionaries(LIKE_NUMBERS | st.sampled_from("\uffff😀"), inner),
    max_leaves=12,
)


@settings(max_examples=300, deadline=None)
@given(PLAIN)
def test_the_quick_ways_write_what_the_slow_one_does(value):
    arguments = {"rows": [value] * 64, "one": value}
    slow = _Writer().write(["1.0,", arguments], 0).encode()
    assert canonical("1.0,", arguments) == slow
    assert not is_plain(arguments) or canonical("1.0,", written_ahead(arguments)) == slow
