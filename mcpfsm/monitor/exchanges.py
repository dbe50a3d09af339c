"""What is expected of HTTP: a server's statuses, and a client's headers."""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

from attrs import Factory, define

from ..core.rules.modern import version_reject
from ..core.violation import Violation
from ..core.vocabulary import (
    CLIENT,
    HEADER_MISMATCH,
    MODERN_VERSIONS,
    UNSUPPORTED_VERSION,
    VERSIONS,
    Json,
    Side,
    since,
)
from ..core.wire import quote
from ..http import mirror
from ..http import rules as http
from ..http.headers import (
    EVENT_STREAM,
    JSON,
    LAST_EVENT_ID,
    SESSION_ID,
    VERSION,
    Headers,
    accepts,
)
from ..http.statuses import STATUS_OF_CODE
from . import rules
from .answers import is_served_elsewhere
from .details import HttpHead, HttpReply
from .messages import INITIALIZED, names_unknown_version
from .requests import SeenRequest
from .rows import Expect
from .run import Complaint, unless
from .session import SeenSession
from .steps import HeaderMistake, Step

_ORIGIN_STATUS_FIXED, _VERSION_HEADER_ADDED = "2025-11-25", "2025-06-18"
#: These say that a request is wrong. Any other refusal may be about authorization, size or rate.
_BLAMING_STATUSES = (400, 404, 405, 406, 409, 410, 415, 422, 423)
#: With more requests open than this, or an id longer than this, a server may be at a limit.
_FEW_REQUESTS, _SHORT_ID = 8, 64


@define(eq=False)
class SeenExchange:
    #: The step whose body it carried, if a verifier's POST did.
    step: Step | None = None
    #: The number of that step, or of the one that led to the exchange.
    subject: int | None = None
    requests: list[SeenRequest] = Factory(list)
    verb: str = "POST"
    headers: Headers = Factory(Headers)
    revision: str | None = None
    #: It was sent in a session that the server had agreed to delete.
    follows_delete: bool = False
    reply: HttpReply = Factory(lambda: HttpReply(is_open=True))
    has_response: bool = False
    #: When the reply ended, the requests that it left open were all still owed their answers.
    is_owed: bool = True

    has_head: bool = False
    has_event_id: bool = False
    is_resumed: bool = False
    #: If the latest event's id had come before the resumption, the stream on which it came.
    replays: "SeenExchange | None" = None
    #: It is a GET, and the session has had another.
    is_further_get: bool = False

    # For a client's head alone.
    #: What each tool that the client has been shown wants in headers.
    tools: Mapping[str, mirror.Annotations] = Factory(dict)
    #: The stream that has the event which `Last-Event-ID` names, if any stream was suspended.
    resumes: "SeenExchange | None" = None
    #: When this stream was suspended, and for how long its `retry` field said.
    suspended: tuple[float, float] | None = None

    def note_head(self, head: HttpHead) -> None:
        self.verb, self.headers = head.verb, Headers(head.headers)

    @property
    def status(self) -> int:
        """0 if the exchange broke off."""
        return self.reply.status or 0

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_foreign(self) -> bool:
        """It is a verifier's GET or DELETE with an Origin, which is never the server's own."""
        return self.step is None and self.headers.get("Origin") is not None

    @property
    def issued_session(self) -> str | None:
        return self.reply.headers.get(SESSION_ID.lower())


_When: TypeAlias = Callable[[SeenExchange, SeenSession], object]
_Then: TypeAlias = Callable[[SeenExchange, SeenSession], Complaint | None]

# A server's statuses.


def _posted(mistake: HeaderMistake | None, when: _When = lambda *_: True) -> _When:
    return lambda exchange, session: (
        exchange.status
        and exchange.step is not None
        and exchange.step.header_mistake is mistake
        and when(exchange, session)
    )


def _in_session(mistake: HeaderMistake) -> _When:
    return _posted(
        mistake, lambda each, session: session.id and each.revision not in MODERN_VERSIONS
    )


def _status(due: int, to: str, *, or_success: bool = False, is_advice: bool = False) -> _Then:
    def then(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
        is_right = exchange.status == due or (or_success and exchange.is_success)
        return unless(is_right, f"Answered {exchange.status} to {to}.", is_advice=is_advice)

    return then


def _issues_session(exchange: SeenExchange, session: SeenSession) -> bool:
    is_opening = exchange.step is not None and exchange.step.method == "initialize"
    return is_opening and exchange.issued_session is not None


def _visible_id(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    is_visible = re.fullmatch("[!-~]+", exchange.issued_session or "")
    return unless(is_visible, "The session id is not visible ASCII.")


def _broke_off(exchange: SeenExchange, session: SeenSession) -> Complaint:
    # The network may be to blame.
    return Complaint(f"The exchange broke off with {exchange.reply.failure}.", is_advice=True)


def _stream_or_405(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    status = exchange.status
    # Any refusal but 400 and 404 may be a gateway's, or about authorization.
    is_advice = status >= 300 and status not in (400, 404)
    cause = f"Answered {status} to a GET, with no event stream."
    return unless(exchange.reply.is_stream or status == 405, cause, is_advice=is_advice)


def _is_first_get(exchange: SeenExchange, session: SeenSession) -> object:
    is_later = exchange.is_further_get or exchange.follows_delete or exchange.is_foreign
    return exchange.status and exchange.verb == "GET" and not is_later


def _stays_deleted(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    if exchange.verb == "GET":
        cause = "Opened a GET stream in a session that it had just deleted."
        return unless(not exchange.reply.is_stream, cause)
    return _status(404, "a ping in a session that it had just deleted")(exchange, session)


def _has_request(exchange: SeenExchange) -> bool:
    return exchange.step is not None and exchange.step.has_request


def _accepted_with_202(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    status, has_body = exchange.status, exchange.reply.has_body
    # A client cannot connect if `initialized` is refused.
    is_needed = exchange.step is not None and exchange.step.method == INITIALIZED
    is_lawful = exchange.is_owed and not session.run.mistakes
    if is_lawful and (status == 500 or (is_needed and status in _BLAMING_STATUSES)):
        return Complaint(f"Answered {status} to a lawful message that needs no response.")
    is_right = not exchange.is_success or (status == 202 and not has_body)
    return unless(is_right, f"Accepted it with {status}{' and a body' if has_body else ''}.")


def _is_answered(exchange: SeenExchange) -> bool:
    is_resumable = exchange.reply.is_resumable and exchange.revision not in MODERN_VERSIONS
    return exchange.has_response or is_resumable


def _refuses_sound_request(exchange: SeenExchange, session: SeenSession) -> bool:
    """Whether the status blames a request that has nothing wrong with it."""
    if exchange.status not in _BLAMING_STATUSES or session.has_mixed_eras:
        return False
    return len(exchange.requests) == 1 and all(
        each.is_legal
        and not each.in_batch
        and len(str(each.id)) <= _SHORT_ID
        and (is_served_elsewhere(each, session) or (each.method == "ping" and session.is_ready))
        for each in exchange.requests
    )


def _is_due_response(exchange: SeenExchange, session: SeenSession) -> bool:
    # Which status goes with which refusal is mostly left open.
    is_no_refusal = (
        exchange.is_success or exchange.status >= 500 or _refuses_sound_request(exchange, session)
    )
    is_due = _is_answered(exchange) or (exchange.is_owed and is_no_refusal)
    return _has_request(exchange) and is_due


def _has_response(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    cause = f"Ended the exchange with {exchange.status} and no response."
    if _is_answered(exchange):
        return None
    run, requests = session.run, exchange.requests
    is_shed = exchange.status > 500 and len(session.requests[CLIENT].open) >= _FEW_REQUESTS
    may_be_network = exchange.reply.failure and not (run.setup and run.setup.is_local)
    # A server may end a listen, but not because of what another client does.
    may_end = any(each.is_listen for each in requests) and run.steps[-1].client == session.number
    is_lawful = requests and all(each.is_legal or each.is_probe for each in requests)
    is_advice = is_shed or may_be_network or (may_end and exchange.is_success) or not is_lawful
    return Complaint(cause, bool(is_advice), rests_on_timing=True)


def _has_error_with_status(exchange: SeenExchange, session: SeenSession) -> bool:
    is_modern_answer = exchange.has_response and exchange.revision in MODERN_VERSIONS
    return is_modern_answer and exchange.reply.code in STATUS_OF_CODE


def _status_of_error(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    code, status = exchange.reply.code or 0, exchange.status
    due = STATUS_OF_CODE[code]
    return unless(status == due, f"Sent the error {code} with {status}, not {due}.")


def _refuses_origin(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    takes_any_refusal = (exchange.revision or "") < _ORIGIN_STATUS_FIXED
    is_right = exchange.status == 403 or (takes_any_refusal and not exchange.is_success)
    cause = f"Answered {exchange.status} to a request from a foreign Origin."
    if exchange.is_foreign:  # The server may have no such verb, or a page of its own there.
        is_right = not (exchange.reply.is_stream if exchange.verb == "GET" else exchange.is_success)
        cause = f"Served a {exchange.verb} from a foreign Origin, though it refuses such a POST."
    # A public server may mean to serve every origin. One on this machine cannot.
    is_local = session.run.setup is not None and session.run.setup.is_local
    return unless(is_right, cause, is_advice=not is_local)


def _has_mismatched_headers(exchange: SeenExchange, session: SeenSession) -> object:
    mistake = exchange.step and exchange.step.header_mistake
    is_mismatched = mistake not in (None, HeaderMistake.FOREIGN_ORIGIN)
    return exchange.status and is_mismatched and exchange.revision in MODERN_VERSIONS


def _refuses_mismatch(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    code, codes = exchange.reply.code, [HEADER_MISMATCH, None]  # A gateway may send no body.
    if exchange.step and exchange.step.header_mistake is HeaderMistake.UNKNOWN_VERSION:
        codes.append(UNSUPPORTED_VERSION)  # The version is both unequal and unsupported.
    error = "" if code is None else f" and the error {code}"
    cause = f"Answered {exchange.status}{error} to headers unlike the body."
    return unless(exchange.status == 400 and code in codes, cause)


def _refuses_version_by_status(exchange: SeenExchange, session: SeenSession) -> bool:
    """A refusal that is a response is judged with the other answers."""
    is_unknown = any(names_unknown_version(each.message) for each in exchange.requests)
    is_refusal = exchange.status == 400 and not exchange.has_response
    return is_unknown and is_refusal and exchange.is_owed and session.speaks_modern


def _names_version_error(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    cause = (
        f"Refused an unsupported version with 400, and no error {UNSUPPORTED_VERSION} in the body. "
        "So a newer client takes it for a server with a handshake."
    )
    return unless(exchange.reply.code == UNSUPPORTED_VERSION, cause)


def _has_version_header(exchange: SeenExchange, session: SeenSession) -> bool:
    revision = exchange.revision
    return revision in since(_VERSION_HEADER_ADDED) and revision not in MODERN_VERSIONS


# fmt: off
REPLY_ROWS: tuple[Expect[SeenExchange], ...] = (
    Expect(http.SESSION_ID, _issues_session, _visible_id),
    Expect(http.ANSWER, lambda each, _: each.reply.failure and each.is_owed and not each.status,
           _broke_off),
    Expect(http.GET, _is_first_get, _stream_or_405),
    Expect(http.SESSION_ENDED, lambda each, _: each.status and each.follows_delete, _stays_deleted),

    Expect(http.ACCEPTED, _posted(None, lambda each, _: not _has_request(each)),
           _accepted_with_202),
    Expect(http.ANSWER, _posted(None, _is_due_response), _has_response),
    Expect(http.ERROR_STATUS, _posted(None, _has_error_with_status), _status_of_error),
    Expect(version_reject, _posted(None, _refuses_version_by_status), _names_version_error),

    Expect(http.ORIGIN, _posted(HeaderMistake.FOREIGN_ORIGIN), _refuses_origin),
    Expect(http.ORIGIN, lambda each, _: each.status and each.is_foreign, _refuses_origin),
    Expect(http.HEADER_MATCH, _has_mismatched_headers, _refuses_mismatch),
    Expect(http.VERSION_HEADER, _posted(HeaderMistake.UNKNOWN_VERSION, _has_version_header),
           _status(400, f"an unsupported {VERSION}")),
    Expect(http.SESSION_REQUIRED, _in_session(HeaderMistake.NO_SESSION),
           _status(400, "a request with no session id", or_success=True)),
    Expect(http.SESSION_ENDED, _in_session(HeaderMistake.UNKNOWN_SESSION),
           _status(404, "a session id that it never issued", is_advice=True)),
)
# fmt: on

# A client's headers.


def _accepts_both(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    wanted = {"POST": (JSON, EVENT_STREAM), "GET": (EVENT_STREAM,)}.get(exchange.verb, ())
    accept = exchange.headers.get("Accept") or ""
    lacking = " and ".join(each for each in wanted if not accepts(accept, each))
    return unless(not lacking, f"The Accept header of a {exchange.verb} does not allow {lacking}.")


def _names_session(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    cause = (
        f"A {exchange.verb} does not carry the {SESSION_ID} that came with the initialize result."
    )
    return unless(exchange.headers.get(SESSION_ID) == session.id, cause)


def _is_due_version(exchange: SeenExchange, session: SeenSession) -> object:
    agreed = session.agreed_version
    return agreed in since(_VERSION_HEADER_ADDED) or (agreed and exchange.headers.get(VERSION))


def _names_version(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    sent, agreed = exchange.headers.get(VERSION), session.agreed_version
    has = f"no {VERSION}" if sent is None else f"{VERSION} {quote(sent)}"
    cause = f"A {exchange.verb} has {has}, though {quote(agreed)} was agreed."
    return unless(sent == agreed, cause)


def _mirrors_body(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    method, params = exchange.requests[0].method, exchange.requests[0].params
    annotations = exchange.tools.get(str(params.get("name")), {}) if method == "tools/call" else {}
    cause = mirror.mismatch(mirror.mirrored(method, params, annotations), exchange.headers)
    return None if cause is None else Complaint(cause)


def _resumes_ended_stream(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    cause = "Resumed a stream with the id of an event on another, which is still open."
    is_open = exchange.resumes is not None and exchange.resumes.reply.is_open
    return Complaint(cause, rests_on_timing=True) if is_open else None


def _waits_to_resume(exchange: SeenExchange, session: SeenSession) -> Complaint | None:
    assert exchange.resumes is not None
    assert exchange.resumes.suspended is not None
    suspended_at, seconds = exchange.resumes.suspended
    cause = f"Resumed a stream sooner than its retry field of {seconds} s allows."
    return unless(session.run.now - suspended_at >= 0.8 * seconds, cause)


HEAD_ROWS: tuple[Expect[SeenExchange], ...] = (
    Expect(http.ACCEPT_HEADER, lambda *_: True, _accepts_both),
    Expect(http.SESSION_REQUIRED, lambda _, each: each.id and each.agreement, _names_session),
    Expect(http.VERSION_HEADER, _is_due_version, _names_version),
    Expect(http.HEADER_MATCH, lambda each, _: each.revision in MODERN_VERSIONS, _mirrors_body),
    Expect(rules.RESUME_ID, lambda each, _: each.resumes, _resumes_ended_stream),
    Expect(
        rules.RETRY_DELAY, lambda each, _: each.resumes and each.resumes.suspended, _waits_to_resume
    ),
)


def last_event_id(exchange: SeenExchange) -> str:
    return (exchange.headers.get(LAST_EVENT_ID) or "") if exchange.verb == "GET" else ""


def judge_exchange(
    rows: tuple[Expect[SeenExchange], ...],
    exchange: SeenExchange,
    session: SeenSession,
    by: Side,
    revision: str | None,
) -> None:
    """A `revision` of `None` stands for the session's."""
    for row in rows:
        if row.when(exchange, session):
            complaint = row.then(exchange, session)
            if revision is None:
                session.judge(row.rule, complaint, by)
            else:
                session.run.judge(row.rule, complaint, by, revision, exchange.subject)


def violation_in_refusal(refusal: Json, line: int | None) -> Violation:
    """For a request that our own server turned away."""
    # A later release may refuse by a rule that this one does not have.
    rule = http.HTTP_RULES.get(refusal["rule"]) or http.HttpRule(
        refusal["rule"], summary="", fix=""
    )
    version = refusal["headers"].get(VERSION.lower())
    # With no known version, the latest revision that has the rule is the one that applies.
    revision = version if version in VERSIONS and version in rule.levels else max(rule.levels)
    cause = f"A {refusal['verb']} got {refusal['status']}. {refusal['cause']}"
    return rule.violation(CLIENT, revision, cause, line)
