"""What is expected of an answer, by the request that it answers and whichever side made that."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

from ..core.methods import INPUT_METHODS, LIST_KEYS, METHODS, declares
from ..core.rules.modern import request_meta, version_reject
from ..core.rules.tasks import task_cancel, task_created, task_extension
from ..core.table import RULES
from ..core.tasks.requests import TASK_ID, TASK_SUPPORT
from ..core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_VERSION,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    PEER,
    RESOURCE_NOT_FOUND,
    SERVER,
    TASKS_VERSION,
    UNSUPPORTED_VERSION,
    member,
    never_published,
)
from ..core.wire import quote
from . import rules
from .excuses import PROBE
from .messages import (
    DISCOVER,
    FUTURE_VERSION,
    SWITCHES,
    UNKNOWN_CURSOR,
    UNKNOWN_METHOD,
    UNKNOWN_TASK,
    digest,
    names_unknown_version,
    work_of,
)
from .relations import UnderAnotherId
from .requests import SeenRequest
from .rows import Expect
from .run import Complaint, unless
from .session import SeenSession
from .tasks import declares_extension, may_begin_task

_When: TypeAlias = Callable[[SeenRequest, SeenSession], object]

VERSION_ANSWER, _CANCEL_STOP = RULES["version-answer"], RULES["cancel-stop"]

_REQUIRED_OF_SERVER = {
    **LIST_KEYS,
    "tools/call": "content",
    "prompts/get": "messages",
    "resources/read": "contents",
    "completion/complete": "completion",
}
_REQUIRED_OF_CLIENT = {
    "roots/list": ("roots",),
    "sampling/createMessage": ("role", "content", "model"),
    "elicitation/create": ("action",),
}
#: Any other error may be the peer's own business, such as a rate limit.
_LIFECYCLE_ERRORS = (
    *(INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS),
    *(RESOURCE_NOT_FOUND, UNSUPPORTED_VERSION),
)
#: What any result may hold, and so an empty one too.
_ENVELOPE = {"_meta", "resultType"}
_TASK_METHODS = ("tasks/get", "tasks/result", "tasks/cancel", "tasks/update")


def _reaction(request: SeenRequest) -> str:
    """Begins a sentence on what the peer did with a request."""
    return "Served" if request.code is None else f"Answered {quote(request.code)} to"


def _refused_with(code: int, what: str) -> Callable[[SeenRequest, SeenSession], Complaint | None]:
    """`what` names the request, and may have a place for its `{method}`."""

    def then(request: SeenRequest, session: SeenSession) -> Complaint | None:
        cause = f"{_reaction(request)} {what.format(method=request.method)}."
        return unless(request.code == code, cause)

    return then


def _is_lawful(request: SeenRequest, session: SeenSession) -> bool:
    return request.is_legal and not (request.is_partial and request.code is None)


def _lawful(when: _When) -> _When:
    return lambda request, session: _is_lawful(request, session) and when(request, session)


def _lawful_in_one_era(when: _When) -> _When:
    return _lawful(lambda request, session: not session.has_mixed_eras and when(request, session))


def _owed(when: _When) -> _When:
    """For a request that may well be refused, where the specification says how."""
    return lambda request, session: (
        request.is_owed
        and not (request.is_partial or session.has_mixed_eras)
        and when(request, session)
    )


# Either era.


def _empty_result(request: SeenRequest, session: SeenSession) -> Complaint | None:
    if (code := request.code) is not None:
        is_own_business = code not in (*_LIFECYCLE_ERRORS, INTERNAL_ERROR)
        cause = f"Refused ping with {quote(code)}."
        return Complaint(cause, is_own_business or session.has_mixed_eras)
    extra = sorted(request.result.keys() - _ENVELOPE)
    cause = f"Answered ping with a result that is not empty: it has {quote(extra and extra[0])}."
    return unless(not extra, cause)


def _has_final_result(request: SeenRequest, session: SeenSession) -> bool:
    result = request.result
    is_final = result.get("resultType", "complete") == "complete" and "inputRequests" not in result
    return is_final and not (request.error or request.is_partial or "task" in request.params)


def _servers_own_result(request: SeenRequest, session: SeenSession) -> Complaint | None:
    result, required = request.result, _REQUIRED_OF_SERVER[request.method]
    if required not in result:
        return Complaint(f"The result of {request.method} has no {required}.")
    contents = session.run.known.contents
    if not contents or request.work not in contents:
        return None
    content = digest(result[required])
    is_anothers = content != contents[request.work] and content in contents.values()
    # Two tools can come to say the same thing.
    return unless(not is_anothers, "Answered one call with the result of another.", is_advice=True)


def _clients_own_result(request: SeenRequest, session: SeenSession) -> Complaint | None:
    required = _REQUIRED_OF_CLIENT[request.method]
    missing = ", ".join(key for key in required if key not in request.result)
    return unless(not missing, f"The result of {quote(request.method)} lacks {missing}.")


def _is_declared(request: SeenRequest, session: SeenSession) -> bool:
    declared = member(session.offer or {}, "capabilities")
    declared = session.declared or {} if request.sender is CLIENT else declared
    return declares(declared, METHODS[request.method].capability)


def _has_handler(request: SeenRequest, session: SeenSession) -> Complaint | None:
    method, code = quote(request.method), request.code
    cause = f"Declared the capability for {method}, and answered it with {code}."
    return unless(code != METHOD_NOT_FOUND, cause)


def is_served_elsewhere(request: SeenRequest, session: SeenSession) -> bool:
    if session.run.tested is not SERVER or "inputResponses" in request.params:
        return False
    return session.run.known.serves(request.work, is_modern=request.is_modern)


def _served_here_too(request: SeenRequest, session: SeenSession) -> Complaint | None:
    # What a tool or a resource does may well depend on earlier calls.
    is_fixed = request.method in LIST_KEYS or request.method == DISCOVER
    code = request.code
    cause = f"Refused {request.method} with {quote(code)}, though a new connection serves it."
    is_advice = session.has_mixed_eras or not is_fixed
    return unless(code not in _LIFECYCLE_ERRORS, cause, is_advice=is_advice)


def _omits_optional_member(request: SeenRequest, session: SeenSession) -> bool:
    """Whether it lacks an optional member, and a new connection serves it with that."""
    params, is_call = request.params, request.method == "tools/call"
    lacks = (is_call and "arguments" not in params) or (
        request.is_modern
        and META_CAPABILITIES in request.meta
        and META_CLIENT_INFO not in request.meta
    )
    if not lacks or names_unknown_version(request.message) or _may_fail_anyway(request, session):
        return False
    work = work_of(request.method, {"arguments": {}, **params} if is_call else params)
    return session.run.known.serves(work, is_modern=request.is_modern)


def _may_fail_anyway(request: SeenRequest, session: SeenSession) -> bool:
    """Whether the client's answer to a question, its cancel or its leaving may explain an error."""
    has_asked = session.requests[SERVER].count > request.questions_before
    is_retry = "inputResponses" in request.params or "requestState" in request.params
    return has_asked or is_retry or request.cancel_step is not None or CLIENT in session.ended


def _served_without_it(request: SeenRequest, session: SeenSession) -> Complaint | None:
    cause = f"Refused {request.method} with {quote(request.code)} for want of an optional member."
    return unless(request.code not in (INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR), cause)


def _has_unknown_cursor(request: SeenRequest, session: SeenSession) -> bool:
    # A list with a single page may well ignore the parameter.
    return request.params.get("cursor") == UNKNOWN_CURSOR and request.method in session.pages.paged


def _next_page(request: SeenRequest, session: SeenSession) -> Complaint | None:
    # A cursor may be good for one use only, and a list that changes may void it or shift its pages.
    is_latest = request.number == session.requests[request.sender].count - 1
    is_fresh = is_latest and session.pages.source_of(request) == request.number - 1
    if request.code is None:
        # Only a verifier is known to have one reader of a list.
        if session.pages.leads_back(request) or (
            session.run.setup and session.pages.note_walk(request)
        ):
            return Complaint(f"The pages of {request.method} go round in a circle.")
        if session.pages.seems_endless(request):
            return Complaint(f"The pages of {request.method} do not come to an end.")
        cause = f"A page of {request.method} repeats items of the page before."
        return unless(not (is_fresh and session.pages.repeats_items(request)), cause)
    cause = f"Refused {request.method} with a cursor that it had given out."
    return unless(request.code not in _LIFECYCLE_ERRORS, cause, is_advice=not is_fresh)


# The handshake.


def _is_before_initialize(request: SeenRequest, session: SeenSession) -> bool:
    is_early = not (request.is_owed or request.is_modern) and request.sender is CLIENT
    return is_early and session.stage == "unopened" and not request.is_partial


def _not_served_early(request: SeenRequest, session: SeenSession) -> Complaint | None:
    is_served = request.code is None and request.method != "ping" and session.offer is None
    return unless(not is_served, f"Served {quote(request.method)} before initialize.")


def _versions(request: SeenRequest) -> tuple[object, object]:
    """The one that was offered, and the one in the result."""
    return request.params.get("protocolVersion"), request.result.get("protocolVersion")


def _echoes_version(request: SeenRequest, session: SeenSession) -> Complaint | None:
    offered, agreed = _versions(request)
    if agreed == FUTURE_VERSION:
        return Complaint(f"Agreed on {quote(agreed)}, which is no revision of the protocol.")
    cause = f"Answered {quote(agreed)} to an offer of {quote(offered)}, which it supports."
    return unless(offered == agreed or offered not in session.run.known.claimed_versions, cause)


def _is_counter_offer(request: SeenRequest, session: SeenSession) -> bool:
    (offered, agreed), spoken = _versions(request), session.run.known.handshake_versions
    return offered not in spoken and agreed in spoken


def _counters_with_latest(request: SeenRequest, session: SeenSession) -> Complaint | None:
    (_, agreed), latest = _versions(request), session.run.known.handshake_versions[-1]
    cause = f"Countered with {quote(agreed)}, though it supports {quote(latest)}."
    return unless(agreed == latest, cause)


def _is_newest_offer(request: SeenRequest, session: SeenSession) -> object:
    """Current hosts offer the newest version. A server may refuse one that does not exist."""
    is_newest = _versions(request)[0] == HANDSHAKE_VERSIONS[-1]
    is_other_era = session.has_mixed_eras and session.speaks_modern
    return is_newest and session.run.known.handshake_versions and not is_other_era


def _serves_initialize(request: SeenRequest, session: SeenSession) -> Complaint | None:
    spoken, newest = session.run.known.handshake_versions[-1], HANDSHAKE_VERSIONS[-1]
    if request.code is not None and spoken != newest:
        cause = f"Refused the version {quote(newest)} with no counter-offer of {quote(spoken)}."
        return Complaint(f"{cause} So a current host cannot connect.")
    if request.code is not None and PROBE in session.run.mistakes:
        probe = DISCOVER if session.has_mixed_eras else "ping"
        return Complaint(f"Refused initialize after {probe}.").on_probe(probe)
    return None


def _answered_as_batch(request: SeenRequest, session: SeenSession) -> Complaint | None:
    # Over HTTP, each answer may be an event of its own.
    is_right = request.is_answered_in_batch or request.exchange is not None
    return unless(is_right, "Answered a batch with messages of their own.")


# 2026-07-28.


def _lacks_capabilities(request: SeenRequest, session: SeenSession) -> bool:
    lacks = request.meta.get(META_VERSION) is not None and META_CAPABILITIES not in request.meta
    return lacks and session.speaks_modern


def _is_refused_version(request: SeenRequest, session: SeenSession) -> bool:
    version = request.meta.get(META_VERSION)
    is_unknown = isinstance(version, str) and never_published(version)
    is_whole = META_CAPABILITIES in request.meta
    return is_unknown and is_whole and request.code is not None and session.speaks_modern


def _names_supported(request: SeenRequest, session: SeenSession) -> Complaint | None:
    if request.code != UNSUPPORTED_VERSION:
        version = quote(request.meta[META_VERSION])
        return Complaint(f"{_reaction(request)} a request in the unsupported version {version}.")
    supported = member(request.error, "data").get("supported")
    return unless(isinstance(supported, list), "Refused a version, and gave no data.supported.")


# Tasks. The table holds every status to its rules, but it cannot know which ids exist, or what a
# tool's listing promised.


def _task_support(request: SeenRequest, session: SeenSession) -> str | None:
    support = session.run.known.task_support.get(str(request.params.get("name")))
    is_in_revision = support and session.observer.version == TASKS_VERSION
    return (
        support if is_in_revision and not (request.is_modern or request.sent_as.padding) else None
    )


def _asked_for_task(request: SeenRequest, session: SeenSession) -> object:
    return "task" in request.params and request.code is None and _task_support(request, session)


def _begins_task(request: SeenRequest, session: SeenSession) -> Complaint | None:
    tool = quote(request.params.get("name"))
    cause = f"Answered a call of {tool} that asked for a task, with none."
    return unless("task" in request.result, cause, is_advice=bool(request.result.get("isError")))


def _omits_task(request: SeenRequest, session: SeenSession) -> bool:
    return "task" not in request.params and _task_support(request, session) == "required"


def _insists_on_task(request: SeenRequest, session: SeenSession) -> Complaint | None:
    tool = quote(request.params.get("name"))
    cause = f"{_reaction(request)} a plain call of {tool}, which requires a task."
    return unless(request.code == METHOD_NOT_FOUND, cause)


def _omits_extension(request: SeenRequest, session: SeenSession) -> bool:
    return request.is_modern and not declares_extension(request.message)


def _asks_for_extension(request: SeenRequest, session: SeenSession) -> Complaint | None:
    who = "a client that did not declare the extension"
    cause = f"{_reaction(request)} {request.method} from {who}."
    return unless(request.code in (None, MISSING_CAPABILITY), cause)


def _about_task(when: _When) -> _When:
    return _owed(lambda r, session: not _omits_extension(r, session) and when(r, session))


def _names_lost_task(request: SeenRequest, session: SeenSession) -> bool:
    task, now = session.tasks.named_by(request), session.run.now
    return task is not None and request.code == INVALID_PARAMS and not task.may_be_deleted(now)


def _task_lost(request: SeenRequest, session: SeenSession) -> Complaint:
    task = session.tasks.named_by(request)
    # Only the extension says in so many words that a task is found once its id is out.
    is_advice = not request.is_modern or (task is not None and task.has_ended)
    return Complaint("Did not find a task that it had created.", is_advice)


def _is_oddly_refused_cancel(request: SeenRequest, session: SeenSession) -> object:
    is_odd = not request.is_modern and request.code not in (None, INVALID_PARAMS)
    return is_odd and session.tasks.named_by(request)


def _task_had_not_ended(request: SeenRequest, session: SeenSession) -> Complaint | None:
    task = session.tasks.named_by(request)
    had_ended = task and task.ended_before is not None and task.ended_before <= request.step
    return unless(not had_ended, f"{_reaction(request)} a cancel for a task that had ended.")


# A call that was cancelled. One that may begin a task may be answered early in any case.


def _was_provoked(request: SeenRequest, session: SeenSession) -> bool:
    """Whether a call that was seen to be running ended early, and unusually, upon its cancel."""
    is_early = session.run.now - request.sent_at <= 0.9 * request.duration
    if not (request.was_under_way and is_early):
        return False
    if request.error or request.result.get("isError"):
        return is_served_elsewhere(request, session)
    usual = session.run.known.contents.get(request.work)
    return usual is not None and digest(request.result.get("content")) != usual


def _provoked(request: SeenRequest, session: SeenSession) -> Complaint:
    cause = f"The cancel of the running call {quote(request.id)} provoked an answer to it."
    # The HTTP transport asks that each POST get its response, and the two pages conflict.
    return Complaint(cause, is_advice=session.run.is_http, rests_on_timing=True)


def _ran_after_cancel(request: SeenRequest, session: SeenSession) -> bool:
    """Whether a call went on for long after the server had read its cancel."""
    read_at, duration = request.cancel_read_at, request.duration
    if read_at is None or _was_provoked(request, session):
        return False
    # The second test holds even if the recorder stalled, and then read both answers at once.
    is_read_early = read_at - request.sent_at < 0.7 * duration
    return is_read_early and session.run.now - read_at > 0.25 * duration


def _ignored_cancel(request: SeenRequest, session: SeenSession) -> Complaint:
    cause = (
        f"Ignored the cancel of the call {quote(request.id)}, "
        "though it cancels the same call under another id."
    )
    return Complaint(cause, rests_on_timing=True, relation=UnderAnotherId(request))


# fmt: off
ROWS: tuple[Expect[SeenRequest], ...] = (
    Expect(rules.PING_REPLY, methods=("ping",),
           when=_lawful(lambda request, _: not request.is_modern), then=_empty_result),
    Expect(rules.RESULT_MATCHES, methods=_REQUIRED_OF_SERVER,
           when=_has_final_result, then=_servers_own_result),
    Expect(rules.RESULT_MATCHES, methods=INPUT_METHODS,
           when=_lawful(_has_final_result), then=_clients_own_result),
    Expect(rules.SERVES_DECLARED, methods=INPUT_METHODS,
           when=_lawful(_is_declared), then=_has_handler),
    Expect(rules.SERVES_DECLARED, methods=SWITCHES,
           when=_lawful_in_one_era(lambda r, each: not r.is_modern and _is_declared(r, each)),
           then=_has_handler),
    Expect(rules.METHOD_NOT_SERVED, methods=(UNKNOWN_METHOD,),
           when=_lawful_in_one_era(_is_lawful),
           then=_refused_with(METHOD_NOT_FOUND, "a request for a method that does not exist")),
    Expect(rules.OPTIONAL_MEMBERS, methods=("tools/call", DISCOVER, *LIST_KEYS),
           when=_owed(_omits_optional_member), then=_served_without_it, needs_known=True),
    Expect(rules.STATELESS, when=_lawful(is_served_elsewhere), then=_served_here_too,
           needs_known=True),
    Expect(rules.PAGINATION, methods=LIST_KEYS,
           when=_lawful_in_one_era(_has_unknown_cursor),
           then=_refused_with(INVALID_PARAMS, "{method} with a cursor that it never gave out")),
    Expect(rules.PAGINATION, methods=LIST_KEYS,
           when=_lawful_in_one_era(lambda r, session: session.pages.source_of(r) is not None),
           then=_next_page),

    Expect(rules.EARLY_SERVICE, when=_is_before_initialize, then=_not_served_early),
    Expect(VERSION_ANSWER, methods=("initialize",),
           when=_lawful(lambda request, _: request.code is None), then=_echoes_version),
    Expect(rules.LATEST_VERSION, methods=("initialize",),
           when=_lawful(_is_counter_offer), then=_counters_with_latest),
    Expect(rules.INITIALIZE_SERVED, methods=("initialize",),
           when=_lawful(_is_newest_offer), then=_serves_initialize),
    Expect(rules.BATCH_REPLY,
           when=lambda request, _: request.in_batch and request.is_owed, then=_answered_as_batch),

    Expect(request_meta, is_modern_only=True, when=_owed(_lacks_capabilities),
           then=_refused_with(INVALID_PARAMS, "a request that names no client capabilities")),
    Expect(version_reject, is_modern_only=True,
           when=_owed(_is_refused_version), then=_names_supported),

    Expect(task_created, methods=("tasks/get",),
           when=_about_task(_names_lost_task), then=_task_lost),
    Expect(task_created, methods=("tools/call",), needs_known=True,
           when=_owed(_asked_for_task), then=_begins_task),
    Expect(TASK_SUPPORT, methods=("tools/call",), needs_known=True,
           when=_owed(_omits_task), then=_insists_on_task),
    Expect(task_extension, methods=_TASK_METHODS,
           when=_owed(_omits_extension), then=_asks_for_extension),
    Expect(TASK_ID, methods=_TASK_METHODS,
           when=_about_task(lambda request, _: request.params.get("taskId") == UNKNOWN_TASK),
           then=_refused_with(INVALID_PARAMS, "{method} for a task that does not exist")),
    Expect(task_cancel, methods=("tasks/cancel",),
           when=_about_task(_is_oddly_refused_cancel), then=_task_had_not_ended),
)
ROWS_AFTER_CANCEL: tuple[Expect[SeenRequest], ...] = (
    Expect(_CANCEL_STOP, when=_was_provoked, then=_provoked),
    Expect(_CANCEL_STOP, when=_ran_after_cancel, then=_ignored_cancel),
)
# fmt: on


@lru_cache(maxsize=256)
def _rows_for(method: str, is_modern: bool, is_known: bool) -> Sequence[Expect[SeenRequest]]:
    rows = (row for row in ROWS if row.methods is None or method in row.methods)
    rows = (row for row in rows if is_modern or not row.is_modern_only)
    return [row for row in rows if is_known or not row.needs_known]


def judge_answer(request: SeenRequest, session: SeenSession) -> None:
    """For an answer that the table has no objection to, and that is certain to be `request`'s."""
    # Once its input has ended, a peer may well refuse what it would have served.
    if request.sender in session.ended or request.sent_as.header_mistake:
        return
    if request.cancel_step is None:
        rows = _rows_for(request.method[:100], request.is_modern, session.run.tested is SERVER)
    elif request.duration and not (may_begin_task(request.message) or request.sent_as.disruption):
        session.run.peer_actions.add("answer after cancel")
        rows = () if request.in_batch else ROWS_AFTER_CANCEL
    else:
        return
    for row in rows:
        if row.when(request, session):
            session.judge(row.rule, row.then(request, session), PEER[request.sender], request)
