"""Judging the status and headers of one HTTP exchange."""

from collections.abc import Iterator

from attrs import frozen

from ..core.vocabulary import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    MODERN,
    UNSUPPORTED_VERSION,
)
from .outcomes import Outcome
from .steps import Step, Twist

_STATUS_OF = {
    METHOD_NOT_FOUND: 404,
    **dict.fromkeys((HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION), 400),
}
_ORIGIN_STATUS_FIXED = "2025-11-25"


@frozen(kw_only=True)
class Exchange:
    step: Step
    revision: str | None
    status: int
    has_body: bool
    #: The code of the JSON-RPC error in a plain JSON body.
    code: object
    is_answered: bool
    #: Its stream ended, but can be taken up again.
    is_resumable: bool
    has_session: bool
    is_local: bool


def judge(exchange: Exchange) -> Iterator[Outcome]:
    status, step = exchange.status, exchange.step
    is_success = 200 <= status < 300
    if step.twist is not None:
        yield from _judge_twist(exchange, step.twist, is_success)
    elif not step.has_request:
        is_right = not is_success or (status == 202 and not exchange.has_body)
        cause = f"Accepted it with {status}{' and a body' if exchange.has_body else ''}."
        yield "http-accepted", None if is_right else cause, False
    elif not (exchange.is_answered or exchange.is_resumable):
        # Which status goes with which refusal is mostly left open.
        if is_success or status >= 500:
            cause = f"Ended the exchange with {status} and no response."
            yield "http-answer", cause, not is_success or exchange.has_body
    else:
        yield "http-answer", None, False
        due = _STATUS_OF.get(exchange.code) if isinstance(exchange.code, int) else None
        if due is not None and exchange.revision == MODERN:
            cause = f"Sent the error {exchange.code} with {status}, not {due}."
            yield "http-error-status", None if status == due else cause, False


def _judge_twist(exchange: Exchange, twist: Twist, is_success: bool) -> Iterator[Outcome]:
    status, revision = exchange.status, exchange.revision or ""
    if twist is Twist.FOREIGN_ORIGIN:
        is_right = status == 403 or (not is_success and revision < _ORIGIN_STATUS_FIXED)
        cause = f"Answered {status} to a request from a foreign Origin."
        # A public server may mean to serve every origin. One on this machine cannot.
        yield "http-origin", None if is_right else cause, not exchange.is_local
    elif revision == MODERN:
        # Where the version header is wrong, it is both unequal and unsupported.
        codes = [HEADER_MISMATCH, *([UNSUPPORTED_VERSION] * (twist is Twist.UNKNOWN_VERSION))]
        is_right = status == 400 and exchange.code in (*codes, None)  # A proxy may send no body.
        cause = f"Answered {status} and the error {exchange.code} to headers unlike the body."
        if exchange.code is None:
            cause = f"Answered {status} to headers unlike the body."
        yield "http-header-match", None if is_right else cause, False
    elif twist is Twist.UNKNOWN_VERSION:
        if revision >= "2025-06-18":
            cause = f"Answered {status} to an unsupported MCP-Protocol-Version."
            yield "http-version-header", None if status == 400 else cause, False
    elif exchange.has_session and twist is Twist.NO_SESSION:
        cause = f"Answered {status} to a request with no session id."
        yield "http-session-required", None if status == 400 or is_success else cause, False
    elif exchange.has_session:
        cause = f"Answered {status} to a session id that it never issued."
        yield "http-session-ended", None if status == 404 else cause, True
