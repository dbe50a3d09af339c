"""Hiding credentials in text that a person will read, and may then paste into a bug report.

A secret has no form of its own, so it is known by what stands around it: its place in a URL, the
name that it is the value of, or the word "session" before it. The exception is a long run of
letters and digits, which is hidden wherever it is not part of a file's path.

Every pattern starts at the edge of a word or is bounded, so the time is linear in the text.
"""

import re
from collections.abc import Callable
from typing import Any

HIDDEN = "***"

_PASSWORD = r"pass(?:w(?:or)?d|phrase)|pwd|secret|credentials?|authorization|cookie|api ?key"
_ALSO_PROSE = r"token|key|auth|pass|pat|sig(?:nature)?|session(?:[_-]?id)?"
#: The last word of a name, as in `DB_PASSWORD`, `x-api-key` and `accessToken`.
_SECRET_NAME = re.compile(
    rf"(?:{_PASSWORD}|token|sessid|sessionid|(?:^|[_.-]|(?-i:(?<=[a-z])(?=[A-Z])))(?:{_ALSO_PROSE}))$",
    re.I,
)
#: A shell's working folder, and the protocol's own token, which is no secret.
_HARMLESS_NAME = re.compile(r"OLDPWD|(?i:.*progress[_-]?token)")
#: `NAME=`, `NAME: `, `"NAME": ` and `--NAME `. The quotes of JSON inside JSON have backslashes.
_NAME = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--?[A-Za-z][\w-]{0,80}+)[ =](?!-)"""
    r"""|(?P<name>(?i:api key)|[\w.-]{1,80}+)(?P<sign>\\{0,3}["']? ?(?:=>?|:(?!:)) {0,8}))"""
)
_VALUE = re.compile(
    r"""(?P<kept>\\{0,3}(?P<quote>["'])|)(?P<scheme>(?i:Bearer|Basic|Token) )?"""
    r"""(?P<secret>(?(quote)(?:(?!\\{0,3}(?P=quote)).)++|(?:\{[^\s{}"']++\}|[^\s"'{\[]"""
    r"""(?:[^\s,;&"'\\]|[,;&](?![\w ]{1,40}=)(?=\w)|\\(?!["'n]))*+)))"""
)
#: `NAME VALUE`. Prose has that form too, so the value has to be odd, or a password in quotes.
_AFTER_A_SPACE = re.compile(
    r"""(?i)(?P<lead>(?:(?P<password>passw(?:or)?d|passphrase)|secret|api[ _-]?key"""
    r"""|(?<!progress)(?<!progress )(?<!unexpected )token)"""
    r"""(?: is| was)? (?P<quote>\\{0,3}["'])?)"""
    r"""(?!token |api)(?P<secret>(?(quote)[^"'\\\n]{1,200}+|[^\s"'\\]{0,200}[^\s"'\\.,;:)]))"""
)
_CURL_USER = re.compile(r"""(\bcurl\b.{0,300}? (?:-u|--user)[ =]\\{0,3}["']?)[^\s"'\\]+""")
_COOKIES = re.compile(r"""(?i)(\bcookie: )[^\s=]{1,80}=[^\n"']+""")
_URL = re.compile(r"""(?<=://)[^\s"<>]+""")
_HOST_AND_PORT = re.compile(r"(?:\[[^\]]*\]|[^:/?#]*)(?::(?:\d*|[A-Z]+|\$?\{\w*\}))?(?:[/?#]|\W*$)")
_QUERY = re.compile(r"(\?)(?=[\w%.-]{1,80}=)[^\s\"')\\]+")
_SCHEME = re.compile(r"(\b(?:Bearer|Basic) )(?![A-Za-z][a-z]{0,14}\b(?![\d=~+/-]))[\w.~+/=-]{6,}")
_SESSION = re.compile(r"(?i)session")
_WORD = re.compile(r"(?<![\w/\\.-])[\w-]{6,}+(?![/\\]|\.\w)")
#: An id is looked for this far past the word "session".
_NEAR = 40
_LONG_RUN = r"(?=[\w-]*\d)(?=[\w-]*[A-Za-z\d]{20})[\w-]{24,}+"
_LONG_IN_URL = re.compile(rf"(?<![\w-]){_LONG_RUN}")
_LONG = re.compile(
    r"(?<![\w-])eyJ[\w-]{8,}+\.[\w.-]+|\b(?:AKIA|ASIA)[A-Z\d]{16}\b"
    r"|(?<![\w/\\-])(?:sk|gh[opsu]|xox[abp]|glpat)[-_](?=[\w-]*\d)[\w-]{16,}"
    rf"|(?<![\w/\\-]){_LONG_RUN}(?![/\\]|\.[a-z]{{2,5}}\b)"
)


def masked(text: str) -> str:
    """`text` with `***` for each password, token, key and session id."""
    text = _URL.sub(_masked_url, text)
    text = _QUERY.sub(rf"\1{HIDDEN}", text)
    text = _COOKIES.sub(rf"\1{HIDDEN}", text)
    text = _SCHEME.sub(rf"\1{HIDDEN}", text)
    text = _CURL_USER.sub(rf"\1{HIDDEN}", text)
    text = _AFTER_A_SPACE.sub(_masked_after_a_space, _without_named_values(text))
    return _LONG.sub(HIDDEN, _without_session_ids(text))


def masked_json(value: Any, mask: Callable[[str], str] = masked, name: str = "") -> Any:
    """A JSON value with each of its strings masked. Masking its text could break its syntax.

    A string is named by its key, its list's key, the flag before it, or a `name` beside it.
    """
    if isinstance(value, dict):
        names = {"value": value["name"]} if "name" in value else {}
        return {
            key: masked_json(each, mask, str(names.get(key, key))) for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            masked_json(each, mask, _flag_in(before) or name)
            for before, each in zip([None, *value], value, strict=False)
        ]
    if not isinstance(value, str):
        return value
    return HIDDEN if _is_secret(name, value, is_sure=False) else mask(value)


def _flag_in(word: object) -> str:
    is_flag = isinstance(word, str) and word.startswith("--") and "=" not in word
    return str(word)[2:] if is_flag else ""


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name[-80:])) and not _HARMLESS_NAME.fullmatch(name[-80:])


def _masked_url(found: re.Match[str]) -> str:
    """A password that was not escaped can hold `@` and `/`, so the host follows the last `@`."""
    url = found[0]
    user, at, rest = url.rpartition("@")
    has_password = not _HOST_AND_PORT.match(url) or bool(re.match(r"[^/]*:\d*/[^@]*[^/@]@", url))
    if at and (has_password or "/" not in user.partition("@")[0]):
        url = f"{HIDDEN}@{rest}"
    elif has_password and url.rstrip("\\'").endswith("..."):  # It was cut short before its `@`.
        url = f"{HIDDEN}..."
    return _LONG_IN_URL.sub(HIDDEN, url)


def _masked_after_a_space(found: re.Match[str]) -> str:
    is_secret = (found["password"] and found["quote"]) or _is_opaque(found["secret"])
    return found["lead"] + HIDDEN if is_secret else found[0]


def _is_secret(name: str, value: str, *, is_sure: bool) -> bool:
    """A word such as "token" also ends a clause, so before a colon it takes an odd value too."""
    if not is_secret_name(name):
        return False
    is_prose = re.fullmatch(_ALSO_PROSE, name, re.I) and not name.isupper()
    return is_sure or not is_prose or _is_opaque(value)


def _is_opaque(word: str) -> bool:
    """Whether it mixes letters and digits as no word, number, date or duration does."""
    is_plain = re.match(r"\d{4}-\d\d-\d\d|[\d.]+[a-z]{0,2}$", word)
    return len(word) >= 6 and bool(re.search(r"\d", word)) and not is_plain


def _without_named_values(text: str) -> str:
    parts, position = [], 0
    for lead in _NAME.finditer(text):
        name = lead["flag"] or lead["name"]
        if lead.end() <= position or not is_secret_name(name):
            continue
        value = _VALUE.match(text, lead.end(), lead.end() + 10_000)
        is_sure = bool(lead["flag"]) or lead["sign"].strip() != ":"
        if value and _is_secret(name, value["secret"], is_sure=is_sure):
            is_enclosed = value["quote"] or value["secret"].startswith("{")
            secret = value["secret"] if is_enclosed else value["secret"].rstrip(".)]}")
            parts += [text[position : value.start("secret")], HIDDEN]
            position = value.start("secret") + len(secret)
    return "".join([*parts, text[position:]])


def _without_session_ids(text: str) -> str:
    def hide(word: re.Match[str]) -> str:
        is_near = _SESSION.search(text, max(0, word.start() - _NEAR), word.start())
        return HIDDEN if is_near and _is_opaque(word[0]) else word[0]

    return _WORD.sub(hide, text) if _SESSION.search(text) else text
