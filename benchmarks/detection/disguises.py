"""The same run as another stack would show it, so that the fit cannot lean on one stack's habits."""

import json
import random
import re
import string

_CYRILLIC = "абцдефгхийклмнопярстувшжыз"
_OTHER_LETTERS = str.maketrans(string.ascii_letters, _CYRILLIC + _CYRILLIC.upper())


def _each_call(run, change):
    return run | {"steps": [each | change(each) if each["kind"] == "tool" else each for each in run["steps"]]}


def wrapped(run):
    """Every result is inside a gateway's reply, with a new id and a latency."""
    noise = random.Random(run["id"])

    def wrap(call):
        meta = {"rid": "".join(noise.choices(string.ascii_letters + string.digits, k=22)), "lat": noise.randrange(999)}
        return (
            {"result": json.dumps({"meta": meta, "payload": call["result"], "shard": "eu"})} if "result" in call else {}
        )

    return _each_call(run, wrap)


def in_another_script(run):
    """No hint knows any of its words."""

    def respell(value):
        if isinstance(value, dict):
            return {respell(key): respell(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(respell, value)]
        if isinstance(value, str):
            return re.sub(r"(?<![^\W_])[A-Za-z]+(?![^\W_])", lambda word: word[0].translate(_OTHER_LETTERS), value)
        return value

    keys = {"name", "args", "result", "text"}
    return run | {"steps": [each | {key: respell(each[key]) for key in keys & each.keys()} for each in run["steps"]]}


def without_error_flags(run):
    return _each_call(run, lambda call: {"error": False})


DISGUISES = (wrapped, in_another_script, without_error_flags)
