"""Which rule of HTTP explains an error status in a log."""

import re

from attrs import evolve

from ..core.rules.base import Rule
from ..http import rules as http
from .rules import HTTP_STATUS

# Several rules share these statuses, so it takes a word of the error to tell which one it was.
_BY_WORD: dict[int, dict[str, Rule]] = {
    400: {
        "-32020": http.HEADER_MATCH,
        "session": http.SESSION_REQUIRED,
        "version": http.VERSION_HEADER,
    },
    403: {"origin": http.ORIGIN, r"\bhost\b": http.HOST},
    404: {"session": http.SESSION_ENDED, "-32601": HTTP_STATUS, "": http.PATH},
    410: {"": http.SESSION_ENDED},
    421: {"": http.HOST},
}
#: What to do about the statuses that no rule of MCP explains.
_FIXES = {
    (301, 302, 307, 308): "Use the URL that the server redirects to. Mind a slash at its end.",
    (401, 403): "Sign in, or send a valid Authorization header.",
    (415,): "Send Content-Type: application/json.",
}


def rule_for(status: int, text: str) -> Rule:
    """The rule behind `status`, where `text` is what the log says of it."""
    for word, rule in _BY_WORD.get(status, {}).items():
        if re.search(word, text, re.I):
            return rule
    for statuses, fix in _FIXES.items():
        if status in statuses:
            return evolve(HTTP_STATUS, fix=fix)
    sharing = [rule for rule in http.HTTP_RULES.values() if rule.status == status]
    return sharing[0] if len(sharing) == 1 else HTTP_STATUS
