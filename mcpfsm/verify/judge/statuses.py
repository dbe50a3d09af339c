"""Judging the status and headers of one HTTP exchange."""

import re
from collections.abc import Iterator

from ...core.vocabulary import HEADER_MISMATCH, MODERN, UNSUPPORTED_VERSION
from ...http import rules
from ...http.statuses import STATUS_OF_CODE
from ..steps import HeaderMistake, Step
from ..transports.base import HttpReply
from .base import Outcome

#: The rules that a server's statuses and headers can break.
STATUS_RULES = (
    *(rules.ORIGIN, rules.ACCEPTED, rules.ANSWER, rules.GET, rules.ERROR_STATUS),
    *(rules.SESSION_ID, rules.SESSION_REQUIRED, rules.SESSION_ENDED),
    *(rules.VERSION_HEADER, rules.HEADER_MATCH),
)
_ORIGIN_STATUS_FIXED, _VERSION_HEADER_ADDED = "2025-11-25", "2025-06-18"


def judge_reply(reply: HttpReply, step: Step, *, is_owed: bool) -> Iterator[Outcome]:
    """`is_owed` says that the step's requests, if it has any, still had to be answered."""
    status = reply.status
    if reply.new_session is not None:
        is_visible = re.fullmatch("[!-~]+", reply.new_session)
        cause = "The session id is not visible ASCII."
        yield Outcome(rules.SESSION_ID, None if is_visible else cause)
    if status is None:
        if reply.failure and is_owed:  # The network may be to blame, so this is left open.
            yield Outcome(rules.ANSWER, f"The exchange broke off with {reply.failure}.", True)
    elif reply.purpose == "stream":
        cause = f"Answered {status} to a GET, with no event stream."
        # Any refusal but 400 and 404 may be a gateway's, or about authorization.
        is_advice = status >= 300 and status not in (400, 404)
        yield Outcome(rules.GET, None if reply.is_stream or status == 405 else cause, is_advice)
    elif reply.purpose == "after-delete":
        cause = f"Answered {status} to a ping in a session that it had just deleted."
        yield Outcome(rules.SESSION_ENDED, None if status == 404 else cause)
    elif step.header_mistake is not None:
        yield from _judge_mistake(reply, status, step.header_mistake)
    else:
        yield from _judge_post(reply, status, step, is_owed)


def _judge_post(reply: HttpReply, status: int, step: Step, is_owed: bool) -> Iterator[Outcome]:
    is_success = 200 <= status < 300
    if not step.has_request:
        is_right = not is_success or (status == 202 and not reply.has_body)
        cause = f"Accepted it with {status}{' and a body' if reply.has_body else ''}."
        yield Outcome(rules.ACCEPTED, None if is_right else cause)
    elif reply.is_answered or reply.is_resumable:
        yield Outcome(rules.ANSWER)
        due = STATUS_OF_CODE.get(reply.code) if isinstance(reply.code, int) else None
        if due is not None and reply.revision == MODERN:
            cause = f"Sent the error {reply.code} with {status}, not {due}."
            yield Outcome(rules.ERROR_STATUS, None if status == due else cause)
    # Which status goes with which refusal is mostly left open.
    elif is_owed and (is_success or status >= 500):
        cause = f"Ended the exchange with {status} and no response."
        yield Outcome(rules.ANSWER, cause, not is_success or reply.has_body)


def _judge_mistake(reply: HttpReply, status: int, mistake: HeaderMistake) -> Iterator[Outcome]:
    revision, is_success = reply.revision or "", 200 <= status < 300
    if mistake is HeaderMistake.FOREIGN_ORIGIN:
        is_right = status == 403 or (not is_success and revision < _ORIGIN_STATUS_FIXED)
        cause = f"Answered {status} to a request from a foreign Origin."
        # A public server may mean to serve every origin. One on this machine cannot.
        yield Outcome(rules.ORIGIN, None if is_right else cause, not reply.is_local)
    elif revision == MODERN:
        codes = [HEADER_MISMATCH, None]  # A gateway may send no body.
        if mistake is HeaderMistake.UNKNOWN_VERSION:  # It is both unequal and unsupported.
            codes.append(UNSUPPORTED_VERSION)
        error = "" if reply.code is None else f" and the error {reply.code}"
        cause = f"Answered {status}{error} to headers unlike the body."
        yield Outcome(rules.HEADER_MATCH, None if status == 400 and reply.code in codes else cause)
    elif mistake is HeaderMistake.UNKNOWN_VERSION:
        if revision >= _VERSION_HEADER_ADDED:
            cause = f"Answered {status} to an unsupported MCP-Protocol-Version."
            yield Outcome(rules.VERSION_HEADER, None if status == 400 else cause)
    elif reply.has_session and mistake is HeaderMistake.NO_SESSION:
        cause = f"Answered {status} to a request with no session id."
        yield Outcome(rules.SESSION_REQUIRED, None if status == 400 or is_success else cause)
    elif reply.has_session:
        cause = f"Answered {status} to a session id that it never issued."
        yield Outcome(rules.SESSION_ENDED, None if status == 404 else cause, is_advice=True)
