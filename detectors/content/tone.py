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
_EMPTY = _words("no not nothing empty keine nicht aucun aucune ningún nenhum нет 没有 未找 无结")
_VOID = _words("none null nil")
_DONE = _words("ok success successful successfully done updated created saved deleted removed passed sent applied")
_PENDING = _words(
    "running pending queued waiting processing progress starting provisioning creating building deploying restoring "
    "initializing yet still busy working indexing uploading rendering "
    "läuft wartet cours pendiente procesando 进行 处理 等待 运行 排队 処理 実行"
)
_UNDER_WAY = _words("running pending queued progress processing")
_EFFECTED = _words("created sent delivered posted submitted published refunded charged booked issued filed placed")
_ANY_TONE = _FAILURE | _EMPTY | _VOID | _PENDING | _DONE | _words("sign log login requests notready")
_A_DENIAL = 20  # words, at most
_NOT_YET = re.compile(rb"\byet\b|not[ _]?ready|no new |nothing new|in[ _]progress|still (?:run|process|wait)")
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
    (ErrorClass.INVALID, "400|422", r"invalid (?:arg|param|input|opt|val)|validation|required|must be|syntax|usage:|--help"),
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
    if not clues:
        return Tone.FAILURE if failed else Tone.EMPTY if _is_hollow(text, said) else Tone.PLAIN
    says_failure = not clues.isdisjoint(_FAILURE) and not _FAILURE.isdisjoint(split(_NO_FAILURE.sub(b"", text)))
    if _NOT_YET.search(text) or (not says_failure and not clues.isdisjoint(_PENDING) and b"not running" not in text):
        return Tone.PENDING
    if failed or says_failure or _WALL.search(text):
        return Tone.FAILURE
    if _is_hollow(text, said):
        return Tone.EMPTY
    denies = len(said) <= _A_DENIAL and not clues.isdisjoint(_EMPTY) and not _NOTHING_WRONG.search(text)
    if not clues.isdisjoint(_DONE):
        return Tone.PLAIN if denies else Tone.DONE
    return Tone.EMPTY if denies or (len(said) <= 3 and not clues.isdisjoint(_VOID)) else Tone.PLAIN


def tone_of_long(edge_words: list[bytes], failed: bool) -> Tone:
    """A long result may mention anything, so only its opening words count."""
    if failed or not _FAILURE.isdisjoint(edge_words[:2]):
        return Tone.FAILURE
    return Tone.PLAIN if _UNDER_WAY.isdisjoint(edge_words[:20]) else Tone.PENDING


def tells_of_an_effect(said: set[bytes]) -> bool:
    return not said.isdisjoint(_EFFECTED)


def _is_hollow(text: bytes, said: set[bytes]) -> bool:
    if len(said) > _A_DENIAL or not (b"[" in text or b"{}" in text or b"0" in said):
        return False
    return bool(_NOTHING.search(text)) and not _NOTHING_WRONG.search(text)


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
