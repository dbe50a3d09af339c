"""What the table cannot see in a client's message: its HTTP headers, and what it is a reply to."""

from collections.abc import Iterator, Mapping

from ....core.vocabulary import METHOD_NOT_FOUND, Json, member, since
from ....core.wire import quote
from ....http import mirror, rules
from ....http.headers import EVENT_STREAM, JSON, SESSION_ID, VERSION, accepts
from ....trace.rules import PING_REPLY
from ...messages import params_of
from ...rules import METHOD_NOT_SERVED, MRTR_RETRY, RESULT_MATCHES, SERVES_DECLARED
from ...transports.serving.base import HttpRequest
from ..base import Outcome
from .sessions import Request, Session

_REQUIRED_MEMBERS = {
    "roots/list": ("roots",),
    "sampling/createMessage": ("role", "content", "model"),
    "elicitation/create": ("action",),
}


def judge_reply(question: Json, reply: Json, *, is_declared: bool) -> Iterator[Outcome]:
    method, result = question["method"], member(reply, "result")
    code = member(reply, "error").get("code")
    if method == "ping":
        is_empty = "result" in reply and result.keys() <= {"_meta"}
        got = "an error" if "error" in reply else "a result that is not empty"
        yield Outcome(PING_REPLY, None if is_empty else f"Answered ping with {got}.")
    elif method not in _REQUIRED_MEMBERS:
        cause = f"Answered {quote(method)} with {'a result' if code is None else quote(code)}."
        yield Outcome(METHOD_NOT_SERVED, None if code == METHOD_NOT_FOUND else cause)
    elif is_declared:
        cause = f"Declared the capability for {quote(method)}, and answered it with {code}."
        yield Outcome(SERVES_DECLARED, cause if code == METHOD_NOT_FOUND else None)
        if "result" in reply:
            missing = ", ".join(key for key in _REQUIRED_MEMBERS[method] if key not in result)
            cause = f"The result of {quote(method)} lacks {missing}."
            yield Outcome(RESULT_MATCHES, cause if missing else None)


def judge_retry(request: Request, *, is_extra: bool) -> Iterator[Outcome]:
    """A client need not retry. `is_extra` says that its usual work does not explain the request."""
    params, waiting = request.params, request.session.awaiting_retry
    state = params.get("requestState")
    alike = [pair for pair in waiting if pair[0].key == request.key]
    if not alike:
        if state is not None and any(state == told.get("requestState") for _, told in waiting):
            yield Outcome(MRTR_RETRY, "Sent a requestState with another request than its own.")
        return
    if not (is_extra or params.keys() & {"requestState", "inputResponses"}):
        return
    first, told = next((p for p in alike if p[1].get("requestState") == state), alike[0])
    waiting.remove((first, told))
    cause = None
    if state != told.get("requestState"):
        cause = "The retry does not carry the requestState exactly as it was given."
    elif request.id == first.id:
        cause = "The retry has the id of the first request."
    elif member(told, "inputRequests").keys() - member(params, "inputResponses").keys():
        cause = "The retry lacks an input that was asked for."
    yield Outcome(MRTR_RETRY, cause)


def judge_headers(request: HttpRequest, session: Session) -> Iterator[Outcome]:
    """The headers that do not depend on the body."""
    headers, verb = request.headers, request.verb
    wanted = {"POST": (JSON, EVENT_STREAM), "GET": (EVENT_STREAM,)}.get(verb, ())
    accept = headers.get("Accept") or ""
    lacking = " and ".join(each for each in wanted if not accepts(accept, each))
    cause = f"The Accept header of a {verb} does not allow {lacking}."
    yield Outcome(rules.ACCEPT_HEADER, cause if lacking else None)
    if session.id is not None and session.agreement:
        is_sent = headers.get(SESSION_ID) == session.id
        cause = f"A {verb} does not carry the {SESSION_ID} that came with the initialize result."
        yield Outcome(rules.SESSION_REQUIRED, None if is_sent else cause)
    sent = headers.get(VERSION)
    if session.version in since("2025-06-18") or (session.version and sent):
        has = f"no {VERSION}" if sent is None else f"{VERSION} {quote(sent)}"
        cause = f"A {verb} has {has}, though {quote(session.version)} was agreed."
        yield Outcome(rules.VERSION_HEADER, None if sent == session.version else cause)


def judge_mirror(
    request: HttpRequest, message: Json, tools: Mapping[str, mirror.Annotations]
) -> Outcome:
    """The headers of a 2026-07-28 request, given the `tools` that the client has been shown."""
    method, params = str(message["method"]), params_of(message)
    annotations = tools.get(str(params.get("name")), {}) if method == "tools/call" else {}
    cause = mirror.mismatch(mirror.mirrored(method, params, annotations), request.headers)
    return Outcome(rules.HEADER_MATCH, cause)
