"""Reads whether a result is a failure, an emptiness, an acknowledgement or a "not yet"."""

import re
from collections.abc import Collection

from tripcoil.detectors.content.clues import finder_of
from tripcoil.detectors.content.records import Tone
from tripcoil.detectors.content.words import split


def _words(text: str) -> frozenset[bytes]:
    return frozenset(split(text.encode()))


_FAILURE = _words(
    "error exception traceback fatal failed failure denied forbidden unauthorized unauthorised invalid cannot unable "
    "refused rejected unavailable timed exceeded incorrect captcha fehler erreur erro errore ошибка 错误 失败 失敗 오류"
)
_EMPTY = _words("no not nothing empty keine nicht aucun aucune ningún nenhum нет 没有 未找 无结")
_VOID = _words("none null nil")
_DONE = _words("ok success successful successfully done updated created saved deleted removed passed sent applied")
_PENDING = _words(
    "running pending queued waiting processing progress starting provisioning creating building deploying restoring "
    "initializing indexing uploading rendering "
    "läuft wartet cours pendiente procesando 进行 处理 等待 运行 排队 処理 実行"
)
_UNDER_WAY = re.compile(
    rb"(?:^|stat\w+\W{1,4}|phase\W{1,4}|is |still )(?:running|pending|queued|processing|in.progress)"
)
_IN_PASSING = re.compile(rb"(?:not|of|by|try|after|before|while|when) \w+ing")
_EFFECTED = _words(
    "created sent delivered posted submitted published refunded charged credited booked issued filed placed "
    "erstellt gesendet erstattet créé envoyé remboursé creado enviado emitido criado "
    "создан отправлено 创建 发送 作成 送信"
)
_IN_PHRASES = _words(  # without one of these or of the above, no phrase below is looked for
    "sign log login requests missing must unknown false iserror exit http status statuscode "
    "notready yet still encore ainda ancora еще ещё 尚未 还没 まだ"
)
_ANY_TONE = _FAILURE | _EMPTY | _VOID | _PENDING | _DONE | _IN_PHRASES
_A_DENIAL, _A_STATUS = 20, 4  # words, at most
_A_PARAGRAPH, _AN_OPENING = 24, 40  # words, and bytes
# Whatever `_NOT_YET` or `_REFUSAL` matches holds one of the clues that follow it.
_NOT_YET = re.compile(
    r"(?<!ted )\byet\b(?! (?:impl|supp))|not[ _]?ready|no new |nothing new|in[ _]progress"
    r"|^\W*waiting for|still (?:being|run|process|wait|work|busy)"
    r"|noch nicht|pas encore|todavía no|aún no|ainda não|non ancora|ещ(?:е|ё) не|尚未|还没|まだ".encode()
)
_may_say_not_yet = finder_of(
    "yet|ready|no new |nothing new|progress|waiting for|still ",
    "noch nicht|pas encore|todavía no|aún no|ainda não|non ancora|еще не|ещё не|尚未|还没|まだ",
)
_NO_FAILURE = re.compile(  # the lookahead only saves time
    rb"(?=[ef0n])(?:(?:error|fail\w*|exception)s?\W{0,4}(?:null|none|false|0\b|\[\]|\"\")|\b(?:0|no) (?:error|fail))"
)
_REFUSAL = re.compile(
    rb"please (?:sign|log) ?in|(?:sign|log) ?in (?:to|required)|too many requests"
    rb"|missing required|^you must|^unknown \w"
    rb"|\b(?:ok|success)\W{1,4}false|iserror\W{1,4}true|^\W?exit (?:code|status)\W{1,3}[1-9]"
    rb"|^\W{0,2}(?:http|status\w{0,5})\W{1,4}[45]\d\d\b"
)
_may_refuse = finder_of(
    "please |in to|in required|too many|missing required|you must|unknown |false|iserror|exit |http|status"
)
_NOTHING = re.compile(rb"\[\s*\]|0(?<=\b0) (?:results|rows|hits|matches|items|records)")
_NOTHING_WRONG = re.compile(rb"no (?:output|content|error|issue|problem)|(?:error|warning)s?\W{0,4}(?:null|none|\[\])")
_BRACKET = ord("[")  # `in` finds a number much more quickly than bytes


def tone_of(text: bytes, said: Collection[bytes], failed: bool) -> Tone:
    """`text` is a short result in lower case, and `said` its words that do not echo the call."""
    clues = _ANY_TONE.intersection(said)
    if not clues:
        return Tone.FAILURE if failed else Tone.EMPTY if _is_hollow(text, said) else Tone.PLAIN
    says_failure = not clues.isdisjoint(_FAILURE) and _states_a_failure(text, len(said))
    # A failure may mention anything in passing, so there a lone word counts only as a bare status.
    a_status = not says_failure and (not failed or len(said) <= _A_STATUS) and not clues.isdisjoint(_PENDING)
    if (_may_say_not_yet(text) and _NOT_YET.search(text)) or (a_status and _states_a_status(text)):
        return Tone.PENDING
    if failed or says_failure or (_may_refuse(text) and _REFUSAL.search(text)):
        return Tone.FAILURE
    if _is_hollow(text, said):
        return Tone.EMPTY
    denies = len(said) <= _A_DENIAL and not clues.isdisjoint(_EMPTY) and not _NOTHING_WRONG.search(text)
    if not clues.isdisjoint(_DONE):
        return Tone.PLAIN if denies else Tone.DONE
    return Tone.EMPTY if denies or (len(said) <= 3 and not clues.isdisjoint(_VOID)) else Tone.PLAIN


def tone_of_long(head: bytes, edge_words: list[bytes], failed: bool) -> Tone:
    """A long result may mention anything, so only its opening words count."""
    if failed or not _FAILURE.isdisjoint(edge_words[:2]):
        return Tone.FAILURE
    return Tone.PENDING if not _PENDING.isdisjoint(edge_words) and _UNDER_WAY.search(head.lower()) else Tone.PLAIN


def tells_of_an_effect(said: Collection[bytes]) -> bool:
    return not _EFFECTED.isdisjoint(said)


def _states_a_status(text: bytes) -> bool:
    return not _PENDING.isdisjoint(split(_IN_PASSING.sub(b"", text)))


def _states_a_failure(text: bytes, words: int) -> bool:
    """A paragraph may mention one in passing, so there it must open a line."""
    text = _NO_FAILURE.sub(b"", text)
    if words > _A_PARAGRAPH:
        text = b" ".join([line[:_AN_OPENING] for line in text.split(b"\n")])
    return not _FAILURE.isdisjoint(split(text))


def _is_hollow(text: bytes, said: Collection[bytes]) -> bool:
    if len(said) > _A_DENIAL or not (_BRACKET in text or b"0" in said or b"{}" in text):
        return False
    return text.strip() == b"{}" or bool(_NOTHING.search(text) and not _NOTHING_WRONG.search(text))
