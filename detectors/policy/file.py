"""Reads a policy's YAML, with errors that name the key and the line, and writes the JSON that Guards are sent."""

import json
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
import yaml

from tripcoil.detectors.policy.schema import FORMAT, Fallback, Limit, Policy, TimeLimit
from tripcoil.detectors.units import Duration, parse_duration

T = TypeVar("T")

MAX_BYTES = 512 * 1024
MAX_VALUES = 200_000  # counted with aliases expanded
_BARE_VALUE_IS = {Limit: "hard", TimeLimit: "hard", Fallback: "action"}


class PolicyError(ValueError):
    pass


def parse_policy(text: bytes | str, source: str = "policy") -> Policy:
    return parse_as(Policy, text, source, "write at least `version: 1`")


def parse_as(kind: type[T], text: bytes | str, source: str, if_empty: str) -> T:
    """Also reads a policy's test cases."""
    if len(text) > MAX_BYTES:
        raise PolicyError(f"{source}: a policy may have at most {MAX_BYTES // 1024} KiB")
    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        if root is None:
            # An editor that truncates before it writes must not lift every limit for a moment.
            raise PolicyError(f"{source}: the file is empty; {if_empty}")
        document: T = _Reader(loader, source).read(root, kind, "")
    except yaml.MarkedYAMLError as error:
        raise PolicyError(f"{source}:{_syntax_problem(error)}") from None
    except yaml.YAMLError as error:
        raise PolicyError(f"{source}: not UTF-8 text: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise PolicyError(f"{source}: nested too deeply") from None
    return document


def policy_to_json(policy: Policy) -> bytes:
    return msgspec.json.encode({"format": FORMAT, **msgspec.to_builtins(policy)})


def policy_from_json(encoded: bytes) -> Policy:
    return msgspec.json.decode(encoded, type=Policy)


def json_schema() -> dict[str, Any]:
    """For editors."""
    schema = json.loads(json.dumps(msgspec.json.schema(Policy)), object_hook=_allow_written_durations)
    for section, key in _BARE_VALUE_IS.items():
        whole = schema["$defs"][section.__name__]
        schema["$defs"][section.__name__] = {"anyOf": [whole["properties"][key], whole]}
    schema["$defs"]["Policy"]["properties"]["version"] = {"type": ["string", "number"]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    """With its line. Text that was copied from a page may hold spaces that only look like YAML's."""
    mark = error.problem_mark
    line, before = (mark.line + 1, (mark.buffer or "")[: mark.pointer]) if mark else (1, "")
    problem = f"{line}: not valid YAML: {error.problem}"
    if (at := before.rfind("\N{NO-BREAK SPACE}")) >= 0:
        problem += f"; line {len(before[: at + 1].splitlines())} has a no-break space, which is not a space in YAML"
    return problem


def _allow_written_durations(schema: dict[str, Any]) -> dict[str, Any]:
    return schema | {"type": ["number", "string"]} if "pattern" in schema and schema["type"] == "number" else schema


class _Reader:
    """Walks the YAML nodes beside the schema's types, since only nodes know their lines."""

    def __init__(self, loader: yaml.SafeLoader, source: str) -> None:
        self.loader = loader
        self.source = source
        self.values = 0

    def read(self, node: yaml.Node, kind: Any, path: str) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise self.error(node, path, f"a policy may have at most {MAX_VALUES} values")
        if kind is Any and isinstance(node, yaml.ScalarNode):
            typed = node.tag.rpartition(":")[2] in ("null", "bool", "int", "float")
            return self.loader.construct_object(node) if typed else node.value
        if kind is Any:
            kind = list[Any] if isinstance(node, yaml.SequenceNode) else dict[str, Any]
        if get_origin(kind) in (Union, UnionType):
            if _is_null(node) and NoneType in get_args(kind):
                return None
            kind = get_args(kind)[0]
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            return self.section(node, kind, path)
        if get_origin(kind) is dict:
            entries = self.entries(node, path).items()
            return {key: self.read(value, get_args(kind)[1], _join(path, key)) for key, (_, value) in entries}
        if get_origin(kind) is list:
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            return [self.read(item, get_args(kind)[0], path) for item in items]
        return self.scalar(node, kind, path)

    def section(self, node: yaml.Node, kind: type[msgspec.Struct], path: str) -> Any:
        fields = {field.name: field for field in msgspec.structs.fields(kind)}
        if kind in _BARE_VALUE_IS and isinstance(node, yaml.ScalarNode):
            key = _BARE_VALUE_IS[kind]
            return kind(**{key: self.read(node, fields[key].type, path)})
        entries = self.entries(node, path)
        if kind is Policy and "format" in entries and self.read(entries["format"][1], int, "format") != FORMAT:
            raise self.error(entries["format"][1], "format", f"this tripcoil reads format {FORMAT}; upgrade it")
        values = {}
        for key, (key_node, value) in entries.items():
            if key not in fields:
                close = get_close_matches(key.lower(), fields, 1)
                hint = f"did you mean `{close[0]}`?" if close else f"the keys here are {', '.join(fields)}"
                raise self.error(key_node, _join(path, key), f"unknown key; {hint}")
            values[key] = self.read(value, fields[key].type, _join(path, key))
        if absent := [name for name, field in fields.items() if field.required and name not in values]:
            raise self.error(node, path, f"`{absent[0]}` is required")
        try:
            return kind(**values)
        except ValueError as error:
            raise self.error(node, path, str(error)) from None

    def entries(self, node: yaml.Node, path: str) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if _is_null(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, path, "expected keys and values")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key_node, value in node.value:
            key = self.read(key_node, str, path)
            if key == "<<":
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self.entries(other, path) | merged
            elif key in own:
                raise self.error(key_node, _join(path, key), f"already set on line {own[key][0].start_mark.line + 1}")
            else:
                own[key] = key_node, value
        return merged | own

    def scalar(self, node: yaml.Node, kind: Any, path: str) -> Any:
        if not isinstance(node, yaml.ScalarNode) or _is_null(node):
            raise self.error(node, path, "expected a single value")
        if kind is str:
            return node.value
        if get_origin(kind) is Literal:
            choices = {str(choice).lower(): choice for choice in get_args(kind)}
            if node.value.lower() not in choices:
                raise self.error(node, path, f"expected one of {', '.join(get_args(kind))}, got {node.value!r}")
            return choices[node.value.lower()]
        try:
            if kind == Duration:
                return msgspec.convert(parse_duration(node.value), kind)
            # YAML 1.1 would read 010 as 8 and 1:30 as 90.
            value = self.loader.construct_object(node) if kind is bool else node.value.replace("_", "")
            return msgspec.convert(value, kind, strict=False)
        except ValueError as error:
            problem = str(error).replace("`float`", "a number").replace("`int`", "a whole number").split(", got")[0]
            raise self.error(node, path, f"{problem[0].lower()}{problem[1:]}, got {node.value!r}") from None

    def error(self, node: yaml.Node, path: str, problem: str) -> PolicyError:
        return PolicyError(f"{self.source}:{node.start_mark.line + 1}: {path or 'the policy'}: {problem}")


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
