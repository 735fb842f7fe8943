"""Reads whether a result is a failure, an emptiness or a "not yet", and what class a failure is of."""

import re

from tripcoil.detectors.content.records import ErrorClass, Tone
from tripcoil.detectors.content.words import split

MAX_RETRY_AFTER = 86_400.0


def _words(text: str) -> frozenset[bytes]:
    return frozenset(split(text.encode()))


_FAILURE = _words(
    "error exception traceback fatal failed failure denied forbidden unauthorized unauthorised invalid cannot unable "
    "refused rejected unavailable timed exceeded captcha fehler erreur erro errore ошибка 错误 失败 失敗 오류"
)
_EMPTY = _words("no not none nothing null empty nil keine nicht aucun aucune ningún nenhum нет 没有 未找 无结")
_DONE = _words("ok success successful successfully done updated created saved deleted removed passed sent applied")
_PENDING = _words(
    "running pending queued waiting processing progress starting provisioning creating building deploying restoring "
    "initializing yet still busy läuft wartet cours pendiente procesando 进行 处理 等待 运行 排队 処理 実行"
)
_ANY_TONE = _FAILURE | _EMPTY | _PENDING | {b"sign", b"log", b"login", b"ready", b"429"}
_NO_FAILURE = re.compile(
    rb"(?:error|fail\w*|exception)s?\W{0,4}(?:null|none|false|0\b|\[\]|\"\")|\b(?:0|no) (?:error|fail)"
)
_WALL = re.compile(rb"please (?:sign|log) ?in|(?:sign|log) ?in (?:to|required)|too many requests")
_NOTHING = re.compile(rb"\[\s*\]|^\s*\{\s*\}\s*$|\b0 (?:results|rows|hits|matches|items|records)")
_NOTHING_WRONG = re.compile(rb"no (?:output|content|error|issue|problem)|(?:error|warning)s?\W{0,4}(?:null|none|\[\])")

# The first class that matches wins. A status counts only where a message would state one.
_STATUS = r"(?:^|status\w*\W{1,4}|code\W{1,4}|http\S*\W|error\W{1,3})"
_CLASSES = [
    (ErrorClass.RATE_LIMIT, "429", r"rate.?limit|too.?many.?requests|throttl|quota|resource.?exhausted|slow.?down"),
    (ErrorClass.TIMEOUT, "408|504", r"timed.?out|time.?out(?!=)|deadline"),
    (ErrorClass.DENIED, "40[13]", r"denied|forbidden|unauthori|unauthentic|permission|credential|revoked|expired"),
    (
        ErrorClass.UNAVAILABLE,
        r"5\d\d",
        r"unavailable|connect(?:ion)?.?(?:error|refused|reset|closed|abort)|econn|unreachable|bad.?gateway|overloaded"
        r"|internal.?server|(?:could not|cannot|failed to|unable to) (?:connect|resolve)|hung up|is down|outage",
    ),
    (ErrorClass.NOT_FOUND, "404|410", r"not.?found|no such|n.t exist|not exist|unknown|enoent|keyerror"),
    (ErrorClass.INVALID, "400|422", r"invalid|validation|required|must be|missing|syntax|typeerror|valueerror"),
]
_CLASS_PATTERNS = [
    (kind, re.compile(rf"{_STATUS}(?:{status})\b".encode()), re.compile(words.encode()))
    for kind, status, words in _CLASSES
]
_RETRY_AFTER = re.compile(
    rb"(?:retry|try again)[ _-]?(?:after|in|delay)[_-]?(ms|s|seconds)?\W{0,4}(\d{1,9}(?:\.\d+)?) ?(ms|milli|m|h)?"
)
_SECONDS_IN = {b"ms": 0.001, b"milli": 0.001, b"m": 60.0, b"h": 3600.0}


def tone_of(text: bytes, said: set[bytes], failed: bool) -> Tone:
    """`text` is a short result in lower case, and `said` its words that do not echo the call."""
    clues = said & _ANY_TONE
    if clues & _PENDING or (b"ready" in clues and b"not ready" in text):
        return Tone.FAILURE if clues & _FAILURE and _says_failure(text) and b"yet" not in clues else Tone.PENDING
    if failed or (clues and (_WALL.search(text) or (clues & _FAILURE and _says_failure(text)))):
        return Tone.FAILURE
    if len(said) > 16 or not (clues & _EMPTY or _NOTHING.search(text)) or _NOTHING_WRONG.search(text):
        return Tone.PLAIN
    return Tone.PLAIN if said & _DONE and not _NOTHING.search(text) else Tone.EMPTY


def opens_with_failure(first_words: list[bytes]) -> bool:
    return not _FAILURE.isdisjoint(first_words[:2])


def _says_failure(text: bytes) -> bool:
    return not _FAILURE.isdisjoint(split(_NO_FAILURE.sub(b"", text)))


def error_class(text: bytes) -> ErrorClass:
    stated = b"4" in text or b"5" in text
    for kind, status, words in _CLASS_PATTERNS:
        if words.search(text) or (stated and status.search(text)):
            return kind
    return ErrorClass.OTHER


def retry_after(text: bytes) -> float | None:
    if b"try" not in text or not (found := _RETRY_AFTER.search(text)):
        return None
    return min(float(found[2]) * _SECONDS_IN.get(found[3] or found[1], 1.0), MAX_RETRY_AFTER)
