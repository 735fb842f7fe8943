"""Finds secrets in text, by the names that they go by and by their shapes."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from string import ascii_letters, digits
from unicodedata import normalize
from urllib.parse import unquote

from tripcoil.detectors.content.clues import pattern_of
from tripcoil.detectors.content.words import unescape

Span = tuple[int, int]


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _spellings(names: str) -> frozenset[str]:
    """`api_key` is also written `apikey`, `apiKey`, `API-KEY` and `api key`."""
    return frozenset(name.replace("_", gap) for name in names.split() for gap in ("", " "))


# These name a secret wherever they stand.
_SECRETS = _spellings(
    "pass_word passwd pass_phrase pass_code secret credential mnemonic seed_phrase recovery_phrase identified_by "
    "api_key access_key private_key license_key account_key api_token access_token auth_token refresh_token "
    "security_code security_answer verification_code recovery_code backup_code access_code auth_code one_time_code "
    "sms_code card_code card_verification requirepass storepass keypass client_assertion code_verifier "
    "gh_pat db_pass user_pass admin_pass root_pass smtp_pass user_pin pin_code priv_key secure_string "
    "security_question passkey factor_code jelszo passwrd pswd "
    "maiden_name zugangsdaten segret codigo_seguridad código_de_seguridad codigo_de_seguridad пин_код пинкод "
    "passwort kennwort geheimzahl mot_de_passe contraseña contrasena wachtwoord hasło lösenord passord "
    "adgangskode salasana jelszó şifre kata_sandi mật_khẩu пароль пароля κωδικός סיסמה كلمة_المرور पासवर्ड รหัสผ่าน "
    "密码 密碼 口令 密钥 令牌 验证码 パスワード 暗証番号 비밀번호 인증번호"
)
_SECRET_WORDS = word_set("cvv cvc otp totp psk puk passw mdp wif senha haslo parola heslo sifre")
# These are ordinary words too, so they count only as the name of a value.
_MAYBE_SECRETS = word_set(
    "key token pass pwd pw pin auth authorization cookie cookies cred creds jwt bearer sig signature mfa 2fa csc clave "
    "sessionid jsessionid phpsessid oauth hmac csrf"
)
# Commands, calls and files that take a secret by its position.
_TAKE_A_SECRET = _spellings(
    "login( auth=( sign_in( authenticate( basic_auth getconnection( vault_kv vault_login vault_write net_user "
    'openssl_enc "pat": snmpwalk snmpget lftp pgpass sensitive":true "seed":" "tokens":[ "tokens":{"'
)
# These name personal data, as the name of a value or before a number.
_PERSONAL = _spellings(
    "phone telephone cellphone phonenum telefon teléfono téléphone msisdn "
    "birth geburt naissance nacimiento nascimento nascita geboorte "
    "social_security social_insurance national_id national_insurance tax_id taxpayer passport drivers_licen "
    "driver_licen personnummer aadhaar codice_fiscale steuer_id card_num account_num routing_num "
    "телефон рождения паспорт 电话 手机 身份证 出生 生日 電話 生年月日 전화 생년월일 주민"
)
_PERSONAL_WORDS = word_set("tel mobile fax dob born ssn nino dni cpf bsn nir secu pesel curp iban mrn")

ABOUT_A_SECRET = word_set(  # `secret_name` and `token_count` hold none
    "id ids name names arn type kind count length limit policy path file url address amount currency symbol expiry at "
    "ttl version scope user username email recipient method required enabled"
)
_FILLERS = word_set(  # `token_prod` and `key_b64` are still a token and a key
    "value string str text data code number entry box input field header hash confirm confirmation "
    "new old current prod production dev staging live b base hex raw plain"
)
_ORDINARY_KINDS = {  # the words before such a name that make it no secret
    "key": "sort primary foreign partition range hash row cache idempotency issue project object s file public routing "
    "group lookup dedup hot short press send hold modifier arrow translation map parameter param tag attribute "
    "field column metadata option setting item pub mon don tur hoc joc whis turn low",
    "token": "page next nextpage continuation sync max sub stop eos pad per from to",
    "pass": "day week season boarding bus gym first second render by com sur tres over under low high band multi encom",
    "pin": "map gpio",
    "signature": "email function method",
}
_NAME_PARTS = re.compile(r"2fa|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_BOUNDARY = re.compile(r"(?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])[A-Z]|[A-Z][a-z]").match  # as in `userPin`, `SSNValue`
_NAME_CHARACTERS = ascii_letters + digits + "_-."
_REST_OF_NAME = re.compile(r"[A-Za-z0-9_-]{0,48}(?:\.[A-Za-z]\w{0,24})?")
_ONLY_A_TOPIC = re.compile(
    r"password (?:reset(?! (?:to|code|token|link))|polic|manager|strength|requirement)"
    r"|(?<=\bi)phone|passwordless|secret(?:ar|ion|ly| ?santa)"
    r"|(?:(?<=the )|(?<=\ba )|(?<=top ))secret (?!is|was|for|to|key|code|token|value|word|phrase|answer)[a-z]+\b"
).match
_ENGLISH = re.compile(r"(?:\w+(?:ed|ing)|wrong|incorrect|invalid|correct|valid|weak|empty|[a-z]{1,5})$").match

VALUE = (
    r"""(?:(?P<quote>\\*["'])(?P<quoted>(?:\\.|[^\n\\]){1,4096}?)(?P=quote)"""
    r"""|(?:(?i:bearer|basic|token) +)?(?!\$[({]|[{\[`=:]|\((?:\\*["']|\w+[(,]))\\*["']?"""
    r"""(?P<bare>[^\s"'`&;]{1,4096}(?<![.,)}\\])))"""
)
_AFTER_A_NAME = (
    r"""(?:(?P<assigned>\\*["']?(?:\]|%5D)?\s{0,8}(?:=>|:=|:: |[:=：])\s{0,8}"""
    r"""|\\*["']?[\s,]{1,8}\\*["']?value\\*["']? ?[:=] ?)"""
    r"""|(?P<said>\s(?:is|was|to|ist|est|es|é)\s|\s?[是为は])|\s{1,8}|\((?=\\*["'](?![^"']{0,80}["'], ?["']))"""
    r"""|["'], ?(?=["'][^"'\n]{1,256}["']\)))"""
) + VALUE
_ELEMENT = re.compile(r"(?: [^<>]{0,200})?>(?:<!\[CDATA\[)?([^<]{1,4096}?)(?:\]\]>)?</")
_ALONE_BEFORE = re.compile(r"""(?:^|["'#$\[{=]|> |(?i:enter|your|new) )\Z""")
_ALONE_AFTER = re.compile(r"""\\*["'\]}]| (?i:field|input|box|code|textbox)|$""")
_AN_OUTCOME = re.compile(r"""(?:action|command|cmd|status|result|verdict|outcome|op|service|module)\W{1,6}\Z""")
_LABELS_A_NUMBER = re.compile(r"[:=>]|(?:\D*\d){4}").match
_A_KEY = re.compile(r"(?![A-Z]+-\d+$|[a-z]+(?:[-_][a-z\d]+)+$|[\da-f-]{36}$)(?=.*\d)[\w+=-]{7,}$").match
_ODD_WORD = re.compile(r"(?![\d.,/-]*[/-]|[A-Z]+-\d+$)(?=.*\d).{3}").match
_A_NUMBER = re.compile(r"\W?[\d.,]+$").match
_ENDINGS = ("token", "key", "pass", "pwd", "pw")  # also of a name with no separator, such as `rootpw`
_GLUED = re.compile(f"(.+?)({'|'.join(_ENDINGS)})").fullmatch
_SETS = re.compile(r"\b(?:set(?: -\w+)?|setx|setenv|ENV) \Z").search
_ENV_FILE = re.compile(r"(?<!\w)\.env(?:rc)?\b(?!\.(?:example|sample|template))").search
_LONGEST_NAME = 48  # characters at each side of a clue
_NO_VALUES = word_set("true false null None True False")
_LOWER_CASE = bytes(range(256)).lower()
_PLAIN_NAMES = (b"passw", b"passphrase", b"secret", b"credential", b"api key", b"api_key")
_FLAG = r"""[^\n|;&]{0,200}?[\s"'](?:%s)(?:\\*", ?\\*"|[ =]?)"""
# Each is tried only on text with one of its clues, and its last group is the secret.
_SHAPES = {
    "@": r"://[^\s/:@]{0,256}:(?!\d{2,5}/\S{0,256}[/?=][^\s@]{0,256}@|\d{2,5}/@)([^\s\"']{1,256})@(?=[\w\[])"
    r"|://([\w-]{16,})@|(?:sqlplus|thin:|expdp|impdp)[^\n/]{0,40}/(\S{1,256})@"
    r"|\w:([^\s:\"']{1,256})@(?:tcp|unix)\(|\w(?<!mailto):([^\s:/\"']{1,256})@(?!sha\d)[a-z][\w.-]{0,80}(?:/\w|:\d)",
    # A link that signs in whoever has it.
    "://": r"(?:/(?:[\w-]{0,20}token|invite|verify|confirm|activate|reset|magic-link)/|[?&](?:code|appid)="
    r"|/bot\d+:|hooks\.slack\.com/services/\w+/\w+/|api/webhooks/\d+/)([\w-]{8,})",
    "curl|smbclient|http  a": r"""(?<![\w-])(?:-[uUa]|--user|--proxy-user)[\s=\\"',]{0,8}[\w.@-]{1,80}[:%]([^\s"']+)""",
    "mysql|mariadb|7z|rar x": r"(?:mysql|mariadb|7z|rar)[^\n|;&]{0,200}?[\s\"']-p" + VALUE,
    "sshpass|login|mongo": f"(?:SSHPASS=|(?:sshpass|login|mongo){_FLAG % '-p'}){VALUE}",
    "sqlcmd|zip|ipmitool|ssh keygen": f"(?:sqlcmd|zip|ipmitool|ssh-keygen){_FLAG % '-[NP]'}{VALUE}",
    "redis cli|ldap": f"(?:redis-cli{_FLAG % '-a'}|ldap{_FLAG % '-w'}){VALUE}",
    "sudo  s|chpasswd|stdin": r"""echo (?:-n )?["']?([^\n|]{1,256}?)["']? ?\|"""
    r"""[^\n|]{0,200}(?:sudo -S|chpasswd|d-stdin)""",
    "  u | /u:": rf"[-/]u[ :]\S{{1,80}} [-/][pP][ :](?!\d+(?::|\s|$)){VALUE}",
    "identified ": rf"(?i:identified (?:with \w+ )?by )(?i:password )?{VALUE}",
    "basic ": r"\bBasic ((?=\S{0,40}(?:[\d=]|[A-Z]{2}))[A-Za-z0-9+/]{8,}=*)",
    "  begin": r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\s*+(.+?)(?:\s?-----END|\Z)",
    "sk |rk |ghp |gho |ghu |ghs |ghr |github pat|glpat|xox|hf |akia|asia|aiza|eyj|whsec": r"\b("
    r"(?:[sr]k[-_](?=[\w-]{0,40}[\dA-Z])"
    r"|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_(?=[A-Za-z]{20})|whsec_|AIza|eyJ)[\w.+/=-]{8,}|A[KS]IA[A-Z\d]{12,})",
}
_SHAPE_OF = {clue: shape for clues, shape in _SHAPES.items() for clue in clues.split("|")}
_WHOLE_WORDS = _SECRET_WORDS | _MAYBE_SECRETS | _PERSONAL_WORDS | {"phone"}
_ALWAYS = _SECRETS | _SECRET_WORDS | _TAKE_A_SECRET
_CLUES = _ALWAYS | _PERSONAL | _WHOLE_WORDS | _SHAPE_OF.keys()
_compiled = cache(re.compile)  # they are slow to compile, and seldom needed


def name_parts(name: str) -> list[str]:
    return [part.lower() for part in _NAME_PARTS.findall(name[-80:])]


def holds_secret(name: str, value: object = None) -> bool:
    """Whether a key, a flag or a tag of this name is for a secret. `value` settles the names that have two meanings."""
    parts = name_parts(name)
    if not parts or parts[-1] in ABOUT_A_SECRET:
        return False
    if _names_a_secret(name):
        return True
    while len(parts) > 1 and parts[-1] in _FILLERS:
        parts.pop()
    kind, last = glued.groups() if (glued := _GLUED(parts[-1])) else ["", *parts][-2:]
    if (last not in _MAYBE_SECRETS and last not in ("pat", "sk")) or kind in _ORDINARY_KINDS.get(last, "").split():
        return False
    text = value if isinstance(value, str) else ""
    if parts in (["key"], ["sk"], ["signature"]):  # of a keyboard, a map or a bucket; of a letter or a function
        return _A_KEY(text) is not None
    return not (parts == ["token"] and len(text) <= 5 and text.isalpha() and text.isupper())  # a currency


def ends_in(name: object, words: frozenset[str]) -> bool:
    return not words.isdisjoint(name_parts(str(name))[-1:])


def secrets_in(text: str) -> Iterator[Span]:
    """Where the secrets themselves are. Spans may overlap."""
    shapes, found_up_to = set(), 0
    for clue, start, end in _clues_in(text):
        if clue in _SHAPE_OF:
            shapes.add(_SHAPE_OF[clue])
        elif end > found_up_to and (span := _value_of(text, *_name_around(text, start, end))):
            found_up_to = span[1] - _LONGEST_NAME
            yield span
    yield from secrets_shaped(text, shapes)


def is_sensitive(text: str) -> bool:
    """Whether it names or holds a secret, or names personal data."""
    text = unquote(text) if "%" in text else text
    if "\\u" in text:  # JSON inside a string
        text = unescape(text.encode(errors="replace")).decode()
    if ".env" in text and _ENV_FILE(text):
        return True
    text, shapes = normalize("NFKC", text), set()
    for clue, start, end in _clues_in(text):
        if clue in _ALWAYS:
            return True
        if clue in _SHAPE_OF:
            shapes.add(_SHAPE_OF[clue])
            continue
        first, last = _name_around(text, start, end)
        name, alone = text[first:last], _stands_alone(text, first, last)
        if clue in _MAYBE_SECRETS:
            if name in ("PIN", "AUTH") or _value_of(text, first, last) or (alone and holds_secret(name)):
                return True
        elif alone or any(_LABELS_A_NUMBER(text, at, at + 32) for at in (end, last)):
            return True
    return bool(shapes) and any(secrets_shaped(text, shapes))


def names_secret_plainly(text: bytes) -> bool:
    """A quick search, for text that is too long for `is_sensitive`."""
    return any(map(text.translate(_LOWER_CASE, b"0123456789").__contains__, _PLAIN_NAMES))


def _clues_in(text: str) -> Iterator[tuple[str, int, int]]:
    """Each clue and its place, whatever its case and separators. Most text has none, and costs one pass."""
    # The lower case of İ is two characters, which would shift the rest.
    folded = text.replace("İ", "i").lower().replace("_", " ").replace("-", " ").replace(".", " ")
    for found in _clue_pattern(folded.isascii()).finditer(folded):
        end = found.end()
        for clue in _clues_ending(found[0]):
            if folded.endswith(clue, 0, end):
                break
        start = end - len(clue)
        if clue in _WHOLE_WORDS and not ((clue in _ENDINGS or _BOUNDARY(text, start)) and _BOUNDARY(text, end)):
            continue
        if not _ONLY_A_TOPIC(folded, start):
            yield clue, start, end


@cache
def _clue_pattern(ascii_only: bool) -> re.Pattern[str]:
    return re.compile(pattern_of(clue for clue in _CLUES if clue.isascii() or not ascii_only))


@cache
def _clues_ending(end: str) -> list[str]:
    return sorted((clue for clue in _CLUES if clue.endswith(end)), key=len, reverse=True)


@lru_cache(1024)
def _names_a_secret(name: str) -> bool:
    return any(clue in _SECRETS or clue in _SECRET_WORDS for clue, _, _ in _clues_in(name))


def _name_around(text: str, start: int, end: int) -> Span:
    near = max(0, start - _LONGEST_NAME)
    rest = _REST_OF_NAME.match(text, end)
    return near + len(text[near:start].rstrip(_NAME_CHARACTERS)), rest.end() if rest else end


def _stands_alone(text: str, start: int, end: int) -> bool:
    """As a key, a selector, a label, or the name in a name and value pair does."""
    before = text[max(0, start - 16) : start]
    return bool(_ALONE_AFTER.match(text, end) and _ALONE_BEFORE.search(before) and not _AN_OUTCOME.search(before))


def _value_of(text: str, start: int, end: int) -> Span | None:
    """The secret that follows a name, if it is the name of one."""
    name = text[start:end]
    if text[start - 1 : start] in ("<", ":") and (element := _ELEMENT.match(text, end)):
        return element.span(1) if holds_secret(name, element[1]) else None
    if not (found := _compiled(_AFTER_A_NAME).match(text, end)):
        return None
    group = "quoted" if found["quoted"] else "bare"
    value = found[group]
    in_a_query = name == "key" and text[start - 1 : start] in ("?", "&")
    if not (in_a_query or holds_secret(name, value)) or value in _NO_VALUES:
        return None
    before = text[max(0, start - 16) : start]
    if name.lower() == "pass" and before.endswith(" ") and not holds_secret(before + name, value):
        return None  # "day pass: 15"
    if (
        found["assigned"]
        or (name[0] == "-" and value[0] != "-")
        or (_SETS(before) and (name.isupper() or not name.isalpha()))
    ):
        return found.span(group)
    # In a sentence, the next word is the secret only if it is no ordinary word.
    plainly = _names_a_secret(name) or name.lower() == "pin" or name.lower().endswith(("token", "pw", "pwd"))
    if before.endswith("/") or (not _names_a_secret(name) and name.lower() != "pin" and _A_NUMBER(value)):
        return None
    odd = _ODD_WORD(value) or (plainly and (found["quoted"] or (found["said"] and not _ENGLISH(value))))
    return found.span(group) if odd or (name in ("requirepass", "Bearer") and len(value) > 6) else None


def secrets_shaped(text: str, shapes: Iterable[str]) -> Iterator[Span]:
    for shape in shapes:
        for found in _compiled(shape).finditer(text):
            yield found.span("quoted" if found.groupdict().get("quoted") else found.lastindex or 0)
