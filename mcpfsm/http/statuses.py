"""Which status goes with which error."""

from collections.abc import Mapping

from ..core.rules.base import Rule
from ..core.rules.handshake import initialize_first
from ..core.rules.modern import request_meta, version_reject
from ..core.vocabulary import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
)

#: The codes for which 2026-07-28 fixes the status.
STATUS_OF_CODE: Mapping[int, int] = {
    METHOD_NOT_FOUND: 404,
    HEADER_MISMATCH: 400,
    MISSING_CAPABILITY: 400,
    UNSUPPORTED_VERSION: 400,
}
#: These refuse with codes that a handler may use too, so the code cannot give their status.
_STATUS_OF_RULE: Mapping[Rule | None, int] = dict.fromkeys(
    (request_meta, initialize_first, version_reject), 400
)


def status_of(code: int, rule: Rule | None) -> int:
    """The status of an error that answers a request with no session.

    `rule` is the one that refused the request, or `None` if the error is a handler's. Inside a
    session every answer has 200, since a client would take 404 for the end of the session.
    """
    return _STATUS_OF_RULE.get(rule) or STATUS_OF_CODE.get(code, 200)
