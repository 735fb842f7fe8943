"""Takes a tool's result out of what frameworks and protocols put around it.

An envelope often has a fresh id, which would make every result look new. Each is known by its shape, whether it comes
as a structure, as JSON text or as Python's `repr`.
"""

import ast
import re
from typing import Any

import msgspec
from msgspec import Struct

from tripcoil.detectors.command import MARKER

_MAX_DEPTH = 8  # envelopes inside one another
_MAX_REPR = 200_000  # characters; Python's parser needs a hundred times as much memory
_TEXT_BLOCKS = ("text", "input_text", "output_text", "TextContent")
_OTHER_BLOCKS = ("image", "input_image", "audio", "file", "resource", "resource_link", "ImageContent")
_TYPED_VALUES = ("text", "json", "content", "error-text", "error-json")  # of the Vercel AI SDK
_BLOCK_FIELDS = {"type", "text", "id", "index", "annotations", "meta", "_meta", "extras", "citations", "cache_control"}
_BLOCK_FIELDS |= {"inner_content", "ai_model_id", "metadata", "content_type", "encoding"}  # Semantic Kernel's
_MEDIA_FIELDS = ("data", "base64", "source", "mimeType", "mime_type", "resource", "uri", "image_url")
_MCP_RESULT = {"content", "structuredContent", "structured_content", "isError", "is_error", "meta", "_meta"}
_MCP_RESULT |= {"resultType", "result_type", "type", "details"}
_HOLDERS = ({"output"}, {"output", "kwargs"}, {"result"})  # they count as envelopes only around another
_REPR = re.compile(
    r"(?:content|meta|type)=|[\[(]{0,2}(?:ToolMessage|Command|\w*Content|\w*ToolResult)\(\w+="
    r"|[\[(]{0,2}\{'(?:type|text|content|meta)'"
).match
_HAS_A_FIELD = re.compile('"(?:content|text|raw_output|json|isError)"').search
_STRING = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+["]?"""
_NOT_PYTHON = re.compile(
    rf"(?P<string>{_STRING})|(?P<gap>(?<!,) (?=\w+=))|<[\w.]+(?:: (?P<enum>'\w+')|:? [^<>]{{0,80}})>"
)
_WRAPPING = 300  # characters that a framework may put before a refusal
_BEFORE_REFUSAL = re.compile(r"\W*|.*(error|exception|fail|blocked|paused|stopped|tripped|denied).*", re.IGNORECASE)
_FAILURE = re.compile(
    r"""\s*( \{\s*["']error["']\s*:\s*(?!null|none|false|["']{2})\S
           | traceback\ \(
           | (an\ |tool\ )?error(\ (occurred|executing|while|calling)\b|\s*:(?!\s*(0|none)\b))
           | [\w.]{1,80}(error|exception)[:(] )""",
    re.IGNORECASE | re.VERBOSE,
)
# Text protocols hand a tool's result back in the user's role.
_NOT_A_PERSON = re.compile(rf"\s*({re.escape(MARKER)}|Observation:|<tool_res(ponse|ult)>|Call id: |For context:)")
# Codex puts a header with a fresh id and a time before a command's output, and reports success for any exit code.
_HEADER = re.compile(r"(?:(?:Chunk ID|Wall time|Exit code|Process|Original token|Total output)\b.*\n)+Output:\n?")
_FAILED = re.compile(r"(?:Exit code:|exited with code) (-?[1-9]\d*)")
# Gemini CLI puts such lines after the output.
_PROCESS = re.compile(r"\n(Process Group PGID|Background PIDs): .*")
_EXIT_CODE = re.compile(r"\n(Exit Code: -?[1-9]\d*)")
_decode = msgspec.json.Decoder().decode


class Returned(Struct, gc=False):
    value: Any
    failed: bool = False  # as an envelope says
    call_id: str = ""


def unwrap(result: Any) -> Returned:
    """What the tool itself returned. A result in no envelope is left as it is."""
    found = Returned(result)
    for _ in range(_MAX_DEPTH):
        value = _parsed(found.value) if type(found.value) is str else found.value
        if type(value) is str:  # text was sent as a JSON string
            found.value = value
        elif type(value) not in (dict, list) or not _open(value, found):
            break
    return found


def codex_result(output: Any) -> tuple[Any, str | None]:
    """A command's output without its header, and the error if the header shows one."""
    if type(output) is not str or not (header := _HEADER.match(output)):
        return output, None
    failed = _FAILED.search(header[0])
    return output[header.end() :], f"exit code {failed[1]}" if failed else None


def gemini_result(output: str) -> tuple[str, str | None]:
    """A command's output without the ids of its processes, and the error if it shows one."""
    failed = _EXIT_CODE.search(output)
    return _PROCESS.sub("", output), failed[1] if failed else None


def is_refusal(value: Any) -> bool:
    """tripcoil's marker comes first, after at most a framework's words for an error. Further in, it is only quoted."""
    if type(value) is dict:
        return any(type(each) is str and each.startswith(MARKER) for each in value.values())
    if type(value) is not str or (position := value.find(MARKER, 0, _WRAPPING)) < 0:
        return False
    if value[0] == "{" and type(structure := _from_json(value)) is dict:
        return is_refusal(structure) or is_refusal(unwrap(structure.get("content")).value)
    return _BEFORE_REFUSAL.fullmatch(value[:position]) is not None


def begins_like_a_failure(result: Any) -> bool:
    """For a call with no span, whose result's first words are all there is to go by."""
    if type(result) is dict:
        return next(iter(result), None) == "error" and bool(result["error"])
    return type(result) is str and _FAILURE.match(result) is not None


def is_from_a_person(text: str) -> bool:
    """For a message in the user's role."""
    return _NOT_A_PERSON.match(text) is None


def from_repr(text: str) -> Any:
    """Python's `repr` or pydantic's `str` as plain data, or None. An object becomes its fields and its `type`."""
    if len(text) > _MAX_REPR:
        return None
    # pydantic separates fields with spaces, and an enum or an object with no fields is printed in angle brackets.
    is_bare = text[:1].islower()
    text = _NOT_PYTHON.sub(lambda at: at["string"] or at["enum"] or ("," * is_bare if at["gap"] else "None"), text)
    text = f"dict({text})" if is_bare else text
    try:
        return _data(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def _data(node: ast.expr) -> Any:
    if isinstance(node, ast.Dict):
        return {str(key and _data(key)): _data(value) for key, value in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.List | ast.Tuple):
        return [_data(item) for item in node.elts]
    if isinstance(node, ast.Call) and not node.args:
        return {"type": ast.unparse(node.func)} | {
            str(each.arg).lstrip("_"): _data(each.value) for each in node.keywords
        }
    value = ast.literal_eval(node) if isinstance(node, ast.Constant | ast.UnaryOp) else ...
    return value if value is None or type(value) in (str, int, float, bool) else ast.unparse(node)


def _parsed(text: str) -> Any:
    if _REPR(text):
        return from_repr(text)
    if text[:1] == '"':
        return _from_json(text)
    if text[:1] in "{[" and _HAS_A_FIELD(text):
        return _from_json(text)
    return None


def _from_json(text: str) -> Any:
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return None


def _open(value: Any, found: Returned) -> bool:
    """Replaces `found.value` with what is inside `value`, if that is an envelope."""
    if type(value) is list:
        return _open_blocks(value, found)
    if len(value) <= 2 and any(value.keys() == keys for keys in _HOLDERS):
        value = value.get("output", value.get("result"))
        return _open_blocks(value, found) if type(value) is list else type(value) is dict and _open_dict(value, found)
    return _open_dict(value, found)


def _open_dict(value: dict[str, Any], found: Returned) -> bool:
    if message := _tool_message(value):
        found.value, failed = message["content"], message.get("status") == "error"
        found.call_id = found.call_id or str(message["tool_call_id"] or "")
    elif type(content := value.get("content")) is list and value.keys() <= _MCP_RESULT and all(map(_is_block, content)):
        found.value = content or value.get("structuredContent") or value.get("structured_content") or ""
        failed = value.get("isError") is True or value.get("is_error") is True
    elif "raw_output" in value and "tool_name" in value:  # LlamaIndex
        found.value, failed = value["raw_output"], value.get("is_error") is True
    elif value.keys() == {"type", "value"} and value["type"] in _TYPED_VALUES:
        found.value, failed = value["value"], value["type"].startswith("error")
    else:
        found.failed |= value.get("isError") is True
        return "type" in value and _open_blocks([value], found)
    found.failed |= failed
    return True


def _tool_message(value: Any) -> dict[str, Any] | None:
    """LangChain's, as it is or serialised, or the last in a LangGraph command."""
    if type(update := value.get("update")) is dict and type(messages := update.get("messages")) is list and messages:
        value = messages[-1]
    if type(value) is dict and "tool_call_id" not in value:
        value = value.get("kwargs") or value.get("data")
    return value if type(value) is dict and "tool_call_id" in value and "content" in value else None


def _open_blocks(blocks: list[Any], found: Returned) -> bool:
    if not blocks or not all(map(_is_block, blocks)):
        return False
    parts: list[Any] = [each["text"] if _is_text(each) else each.get("json") or _without_id(each) for each in blocks]
    found.value = (
        "\n".join(parts) if all(type(part) is str for part in parts) else parts[0] if len(parts) < 2 else parts
    )
    return True


def _is_text(block: dict[str, Any]) -> bool:
    if type(block.get("text")) is not str:
        return False
    return len(block) == 1 or (block.get("type") in _TEXT_BLOCKS and block.keys() <= _BLOCK_FIELDS)


def _is_block(block: Any) -> bool:
    if type(block) is not dict:
        return False
    is_media = block.get("type") in _OTHER_BLOCKS and not block.keys().isdisjoint(_MEDIA_FIELDS)
    return is_media or _is_text(block) or block.keys() == {"json"}


def _without_id(block: dict[str, Any]) -> dict[str, Any]:
    """Only LangChain's own ids go. Any other may be what the tool found."""
    return {key: value for key, value in block.items() if key != "id" or not str(value).startswith("lc_")}
