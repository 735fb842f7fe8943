import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tripcoil.detectors.envelopes import from_repr, unwrap

TEXT = '{"id": "INV-7", "note": "it\'s type=paid"}'
BLOCKS = [{"type": "text", "text": TEXT, "id": "lc_4f2a"}]
MESSAGE = {"content": BLOCKS, "tool_call_id": "call_1", "id": "lc_9c", "status": "success", "artifact": None}
SERIALISED = {"lc": 1, "type": "constructor", "id": ["langchain_core", "ToolMessage"], "kwargs": MESSAGE}
ENVELOPES = [
    BLOCKS,
    BLOCKS[0],
    [{"text": TEXT}],
    MESSAGE,
    SERIALISED,
    {"type": "tool", "data": MESSAGE},
    {"output": SERIALISED},
    {"output": SERIALISED, "kwargs": {"name": "fetch"}},
    {"graph": None, "update": {"messages": [MESSAGE]}, "goto": []},
    {"content": [{"type": "text", "text": TEXT, "annotations": None, "_meta": None}], "isError": False},
    {"blocks": [], "tool_name": "fetch", "raw_output": {"content": BLOCKS, "structuredContent": {"id": 7}}},
]
PRINTED = [
    repr(BLOCKS),
    f"content={BLOCKS!r} name='fetch' id='lc_9c' tool_call_id='call_1'",
    f"ToolMessage(content={TEXT!r}, tool_call_id='call_1')",
    f"meta=None content=[TextContent(type='text', text={TEXT!r}, annotations=None, meta=None)] isError=False",
    f"[TextContent(inner_content=None, metadata={{}}, content_type=<Types.TEXT: 'text'>, text={TEXT!r})]",
]


@pytest.mark.parametrize("wrapped", [*ENVELOPES, *map(json.dumps, ENVELOPES), *PRINTED, json.dumps(TEXT), TEXT])
def test_the_tool_s_own_result_comes_out_of_every_envelope(wrapped):
    returned = unwrap(wrapped)
    assert (returned.value, returned.failed) == (TEXT, False)


@pytest.mark.parametrize(
    "wrapped",
    [
        MESSAGE | {"status": "error"},
        {"content": BLOCKS, "is_error": True},
        {"type": "error-text", "value": TEXT},
        f"content={TEXT!r} tool_call_id='call_1' status='error'",
    ],
)
def test_an_envelope_may_say_that_the_call_failed(wrapped):
    assert (unwrap(wrapped).value, unwrap(wrapped).failed) == (TEXT, True)


@pytest.mark.parametrize(
    "result",
    [
        [{"id": 1, "text": "first"}, {"id": 2, "text": "second"}],
        [{"type": "text", "text": "Hello", "author": "ann"}],
        [{"type": "file", "name": "a.py"}],
        {"content": "a page", "url": "https://example.com"},
        {"content": [], "page": 3},
        {"output": "done"},
        "content=a page",
        [],
    ],
)
def test_a_result_that_only_resembles_an_envelope_is_left_whole(result):
    assert unwrap(result).value == result
    assert unwrap(text := json.dumps(result)).value == (result if type(result) is str else text)


def test_an_image_keeps_its_data_and_loses_its_fresh_id():
    def shot(data, fresh):
        return unwrap([*BLOCKS, {"type": "image", "base64": data, "id": f"lc_{fresh}"}]).value

    assert shot("AAAA", 1) == shot("AAAA", 2) != shot("BBBB", 1)


DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(DATA, DATA)
def test_what_python_prints_is_read_back(one, other):
    assert from_repr(repr([one])) == [one]
    assert from_repr(f"content={one!r} meta={other!r}") == {"type": "dict", "content": one, "meta": other}


@pytest.mark.parametrize(
    "endless", ["[" * 9000, "-" * 9000 + "1", "1+" * 9000 + "1", "'" + "\\'" * 9000, "\0", "1" * 9000]
)
def test_text_that_python_cannot_read_is_its_own_result(endless):
    assert unwrap(f"content={endless}").value == f"content={endless}"
