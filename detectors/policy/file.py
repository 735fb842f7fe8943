"""Reads a policy's YAML, with errors that name the key and the line, and writes the JSON that Guards are sent."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
import yaml

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy import names
from tripcoil.detectors.policy.merge import defaults_of, keys_set, with_explicit
from tripcoil.detectors.policy.schema import FORMAT, Fallback, Limit, Policy, TimeLimit
from tripcoil.detectors.units import Duration, Section, Size, parse_duration, parse_size

T = TypeVar("T")

MAX_BYTES = 512 * 1024
MAX_VALUES = 200_000  # counted with aliases expanded
_BARE_VALUE_IS = {Limit: "hard", TimeLimit: "hard", Fallback: "action"}
_MERGED = ("workflows", "tenants", "users")  # the parts of a policy whose sections inherit
# For long durations, the smallest number that is accepted with no unit. Less was probably not meant as seconds.
_LEAST_BARE = {"history": 3600, "idle_sessions": 300, "approval_ttl": 61, "duplicate_window": 60, "longest_wait": 121}


class PolicyError(ValueError):
    pass


def parse_policy(text: bytes | str, source: str = "policy") -> Policy:
    return parse_as(Policy, text, source, "write at least `version: 1`")


def parse_as(kind: type[T], text: bytes | str, source: str, if_empty: str) -> T:
    """Reads YAML into any section type: a policy, or its test cases."""
    if len(text) > MAX_BYTES:
        raise PolicyError(f"{source}: a policy may have at most {MAX_BYTES // 1024} KiB")
    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        if root is None:
            # An editor that truncates before it writes must not lift every limit for a moment.
            raise PolicyError(f"{source}: the file is empty; {if_empty}")
        reader = _NodeReader(loader, source)
        document: T = reader.read(root, kind, "")
        if isinstance(document, Policy):
            reader.check_rules(document)
    except yaml.MarkedYAMLError as error:
        raise PolicyError(f"{source}:{_syntax_problem(error)}") from None
    except yaml.YAMLError as error:
        raise PolicyError(f"{source}: not UTF-8 text: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise PolicyError(f"{source}: nested too deeply") from None
    return document


def policy_to_json(policy: Policy) -> bytes:
    return msgspec.json.encode({"format": FORMAT, **_to_document(policy)})


def policy_from_json(encoded: bytes) -> Policy:
    document = msgspec.json.decode(encoded)
    policy = msgspec.convert(document, Policy)
    parts = {part: _mark_keys(getattr(policy, part), document[part]) for part in _MERGED if part in document}
    return msgspec.structs.replace(policy, **parts)


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a policy file, for editors."""
    schema = json.loads(json.dumps(msgspec.json.schema(Policy)), object_hook=_allow_written_durations)
    for whole in schema["$defs"].values():
        whole["properties"].pop("explicit", None)
    for section, key in _BARE_VALUE_IS.items():
        whole, unlimited = schema["$defs"][section.__name__], [{"const": "unlimited"}] if key == "hard" else []
        schema["$defs"][section.__name__] = {"anyOf": [whole["properties"][key], whole, *unlimited]}
    schema["$defs"]["Policy"]["properties"]["version"] = {"type": ["string", "number"]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _to_document(value: Any) -> Any:
    entries = keys_set(value) if isinstance(value, Section) else value
    return {key: _to_document(each) for key, each in entries.items()} if isinstance(entries, dict) else value


def _mark_keys(value: Any, document: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mark_keys(each, document[key]) for key, each in value.items()}
    if not isinstance(value, Section):
        return value
    inner = {key: _mark_keys(getattr(value, key), each) for key, each in document.items()}
    return with_explicit(msgspec.structs.replace(value, **inner), document)


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    """The error with its line. Text that was copied from a page may hold spaces that only look like YAML's."""
    mark = error.problem_mark
    line, before = (mark.line + 1, (mark.buffer or "")[: mark.pointer]) if mark else (1, "")
    problem = f"{line}: not valid YAML: {error.problem}"
    if (at := before.rfind("\N{NO-BREAK SPACE}")) >= 0:
        problem += f"; line {len(before[: at + 1].splitlines())} has a no-break space, which is not a space in YAML"
    elif "scanning an alias" in (error.context or ""):
        problem += '; a name that starts with * needs quotes, as in "*"'
    return problem


def _allow_written_durations(schema: dict[str, Any]) -> dict[str, Any]:
    return schema | {"type": ["number", "string"]} if "pattern" in schema and schema["type"] == "number" else schema


class _NodeReader:
    """Walks the YAML nodes beside the schema's types, since only nodes know their lines."""

    def __init__(self, loader: yaml.SafeLoader, source: str) -> None:
        self.loader = loader
        self.source = source
        self.values = 0
        self.rules: list[tuple[yaml.Node, str, str]] = []  # each key under `rules`, with its path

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
            is_section = LoopSettings in get_args(kind) and isinstance(node, yaml.MappingNode)  # for a tool, or a bool
            optional, kind = NoneType in get_args(kind), LoopSettings if is_section else get_args(kind)[0]
            if kind in (Limit, TimeLimit) and _says_no_limit(node):
                return with_explicit(kind(), ["soft", "hard"])
            if optional and (
                _is_null(node) or (path.endswith((".soft", ".hard", ".timeout")) and _says_no_limit(node))
            ):
                return None
        if isinstance(kind, type) and issubclass(kind, Section):
            return self.section(node, kind, path)
        if get_origin(kind) is dict:
            return self.mapping(node, get_args(kind)[1], path)
        if get_origin(kind) is list:
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            if get_args(kind)[0] is str:
                return [name for item in items for name in self.names_in(item, node, path)]
            return [self.read(item, get_args(kind)[0], path) for item in items]
        return self.scalar(node, kind, path)

    def mapping(self, node: yaml.Node, kind: Any, path: str) -> dict[str, Any]:
        values = {}
        for key, (key_node, value) in self.entries(node, path, of_names=kind is not Any).items():
            if kind is not Any and _is_blank(value) and getattr(node, "flow_style", False):
                raise self.error(key_node, _join(path, key), "has no settings; each name needs its own")
            if path.rpartition(".")[2] == "rules" and get_origin(kind) is Literal:
                self.rules.append((key_node, key, _join(path, key)))
            values[key] = self.read(value, kind, _join(path, key))
        return values

    def names_in(self, node: yaml.Node, whole: yaml.Node, path: str) -> list[str]:
        """The names in one item of a list."""
        text, is_quoted = self.read(node, str, path), bool(getattr(node, "style", None))
        is_alone = node is whole or len(whole.value) == 1
        with self.errors_at(node, path):
            if path.endswith(".not_committed"):  # an error's text may have commas and spaces
                if node is whole and not is_quoted and "," in text:
                    raise ValueError("write a list in [ ] for several errors, or put one error's text in quotes")
                return [names.without_curly_quotes(text)]
            if _has_escape(node):
                return [text]
            if node is whole and not is_quoted and text.lower() in ("all", "any", "none"):
                raise ValueError(f'write ["*"] for all, [] for none, or "{text}" in quotes for that name')
            found = names.split_names(text) or [text]
            for name in found:
                names.check_characters(name)
                if not is_quoted and name == text:
                    names.check_unquoted_item(name, is_alone)
        return found

    def name(self, node: yaml.Node, path: str) -> str:
        """A key that names a workflow, tool, agent, tenant, user, rule, service or model."""
        name: str = self.read(node, str, path)
        if _has_escape(node):
            return name
        with self.errors_at(node, path):
            name = names.without_curly_quotes(name)
            names.check_characters(name)
            if len(parts := names.split_names(name)) > 1:
                may_be_one = getattr(node, "style", None) and not path.endswith("tools")
                if not (may_be_one or (path in ("tenants", "users") and name != name.lower())):  # Acme, Inc.
                    raise ValueError(f"{name!r} would be one name; give {' and '.join(parts)} an entry each")
        return name

    def check_rules(self, policy: Policy) -> None:
        loops = [policy.loops, *(each.loops for each in policy.workflows.values() if each.loops)]
        plugins = [name for each in loops for name in each.plugins]
        for node, pattern, path in self.rules:
            with self.errors_at(node, path):
                names.check_rule(pattern, plugins)

    def section(self, node: yaml.Node, kind: type[Section], path: str) -> Any:
        fields = {field.name: field for field in msgspec.structs.fields(kind) if field.name in defaults_of(kind)}
        if kind in _BARE_VALUE_IS and isinstance(node, yaml.ScalarNode):
            key = _BARE_VALUE_IS[kind]
            if key == "hard" and node.value.lower() in ("none", "no", "off", "false"):
                raise self.error(node, path, "write `unlimited` for no limit, or 0 to allow nothing")
            return with_explicit(kind(**{key: self.read(node, fields[key].type, path)}), [key])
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
        written = [key for key, (_, value) in entries.items() if not _is_blank(value) and path.startswith(_MERGED)]
        with self.errors_at(node, path):
            return with_explicit(kind(**values), written)

    def entries(self, node: yaml.Node, path: str, of_names: bool = False) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if _is_null(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, path, "expected keys and values")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key_node, value in node.value:
            key = self.name(key_node, path) if of_names else self.read(key_node, str, path)
            if key == "<<":
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self.entries(other, path, of_names) | merged
            elif key in own:
                raise self.error(key_node, _join(path, key), f"already set on line {own[key][0].start_mark.line + 1}")
            else:
                own[key] = key_node, value
        return merged | own

    def scalar(self, node: yaml.Node, kind: Any, path: str) -> Any:
        if not isinstance(node, yaml.ScalarNode) or _is_null(node):
            raise self.error(node, path, "expected a single value")
        if kind is str:
            return names.without_curly_quotes(node.value) if path.endswith((".model", ".embeddings")) else node.value
        if get_origin(kind) is Literal:
            choices = {str(choice).lower(): choice for choice in get_args(kind)}
            if node.value.lower() not in choices:
                raise self.error(node, path, f"expected one of {', '.join(get_args(kind))}, got {node.value!r}")
            return choices[node.value.lower()]
        try:
            if kind in (Duration, Size):
                return msgspec.convert(parse_size(node.value) if kind == Size else _duration(node.value, path), kind)
            if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", node.value) and re.search(r"(tokens|steps|calls)(\.\w+)?$", path):
                raise ValueError("Expected a count with no separator for thousands")
            # YAML 1.1 would read 010 as 8 and 1:30 as 90.
            value = self.loader.construct_object(node) if kind is bool else node.value.replace("_", "")
            return msgspec.convert(value, kind, strict=False)
        except ValueError as error:
            problem = str(error).replace("`float`", "a number").replace("`int`", "a whole number").split(", got")[0]
            raise self.error(node, path, f"{problem[0].lower()}{problem[1:]}, got {node.value!r}") from None

    @contextmanager
    def errors_at(self, node: yaml.Node, path: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self.error(node, path, str(error)) from None

    def error(self, node: yaml.Node, path: str, problem: str) -> PolicyError:
        return PolicyError(f"{self.source}:{node.start_mark.line + 1}: {path or 'the policy'}: {problem}")


def _duration(written: str, path: str) -> float:
    seconds, key, is_retention = parse_duration(written), path.rpartition(".")[2], path.startswith("retention.")
    if written.strip()[-1].isdigit():
        doubtful = 0 < seconds < _LEAST_BARE.get(key, 0) or (is_retention and (not seconds or seconds % 60))
        if doubtful:
            raise ValueError(f"Expected a unit, as in {written}s, {written}min, {written}h or {written}d")
    elif key == "history" and written.strip()[-1] in "mM" and seconds <= 12 * 60:
        raise ValueError("Expected days for months, as in 90d, or `min` for minutes")
    return seconds


def _says_no_limit(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.value.lower() in ("unlimited", "null", "~")


def _has_escape(node: yaml.Node) -> bool:
    start, length = node.start_mark, node.end_mark.index - node.start_mark.index
    at = start.pointer or 0
    return getattr(node, "style", None) == '"' and "\\" in (start.buffer or "")[at : at + length]


def _is_blank(node: yaml.Node) -> bool:
    """A key with nothing after it is left out, so it removes nothing that is inherited."""
    return _is_null(node) and not node.value


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
