"""Judging one answer against its request, and against what the server does on a new connection."""

from collections.abc import Iterator

from ...core.methods import LIST_KEYS
from ...core.table import RULES
from ...core.vocabulary import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    META_CAPABILITIES,
    META_VERSION,
    METHOD_NOT_FOUND,
    RESOURCE_NOT_FOUND,
    UNSUPPORTED_VERSION,
    member,
    never_published,
)
from ...core.wire import quote
from ...trace.rules import PING_REPLY
from ..messages import DISCOVER, FUTURE_VERSION, UNKNOWN_CURSOR, UNKNOWN_METHOD, meta_of
from ..rules import LATEST_VERSION, METHOD_NOT_SERVED, PAGINATION, RESULT_MATCHES, STATELESS
from .base import Outcome
from .profile import Profile, request_key
from .requests import Requests, SentRequest

_REQUEST_META, _VERSION_REJECT = RULES["request-meta"], RULES["version-reject"]
VERSION_ANSWER = RULES["version-answer"]

_REQUIRED_MEMBER = {
    **LIST_KEYS,
    "tools/call": "content",
    "prompts/get": "messages",
    "resources/read": "contents",
    "completion/complete": "completion",
}
#: Any other error may be the server's own business, such as a rate limit.
_LIFECYCLE_ERRORS = (
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    INVALID_PARAMS,
    RESOURCE_NOT_FOUND,
    UNSUPPORTED_VERSION,
)
#: What any result may hold, and so an empty one too.
_ENVELOPE = {"_meta", "resultType"}


def judge_answer(
    request: SentRequest, requests: Requests, profile: Profile, *, mixed_eras: bool
) -> Iterator[Outcome]:
    """`mixed_eras` says that both were used on this connection, which a server need not allow."""
    code = request.error.get("code")
    if request.is_modern and profile.speaks_modern and not mixed_eras and request.is_owed:
        yield from _judge_refusal(request, code)
    if code is None:
        yield from _judge_result(request, profile)
    if not request.is_legal:
        return
    if request.method == "ping" and not request.is_modern:
        yield _judge_ping(request, code, mixed_eras)
    elif request.method == "initialize" and code is None:
        yield _judge_version(request, profile)
        yield from _judge_counter_offer(request, profile)
    elif request.method == UNKNOWN_METHOD and not mixed_eras:
        cause = f"{reaction_words(code)} a request for a method that does not exist."
        yield Outcome(METHOD_NOT_SERVED, None if code == METHOD_NOT_FOUND else cause)
    elif "cursor" in request.params and not mixed_eras:
        yield from _judge_page(request, requests, code)
    elif profile.serves(request.message):
        # What a tool or a resource does may well depend on earlier calls.
        is_fixed = request.method in LIST_KEYS or request.method == DISCOVER
        cause = f"Refused {request.method} with {quote(code)}, though a new connection serves it."
        is_advice = mixed_eras or not is_fixed
        yield Outcome(STATELESS, cause if code in _LIFECYCLE_ERRORS else None, is_advice)


def reaction_words(code: object) -> str:
    """Begins a sentence on what the server did with a request, from its error code."""
    return "Served" if code is None else f"Answered {quote(code)} to"


def _judge_ping(request: SentRequest, code: object, mixed_eras: bool) -> Outcome:
    if code is not None:
        is_own_business = code not in (*_LIFECYCLE_ERRORS, INTERNAL_ERROR)
        return Outcome(
            PING_REPLY, f"Refused ping with {quote(code)}.", mixed_eras or is_own_business
        )
    extra = sorted(request.result.keys() - _ENVELOPE)
    cause = f"Answered ping with a result that is not empty: it has {quote(extra and extra[0])}."
    return Outcome(PING_REPLY, cause if extra else None)


def _judge_version(request: SentRequest, profile: Profile) -> Outcome:
    offered, agreed = request.params.get("protocolVersion"), request.result.get("protocolVersion")
    cause = None
    if agreed == FUTURE_VERSION:
        cause = f"Agreed on {quote(agreed)}, which is no revision of the protocol."
    elif offered != agreed and isinstance(offered, str) and offered in profile.claimed_versions:
        cause = f"Answered {quote(agreed)} to an offer of {quote(offered)}, which it supports."
    return Outcome(VERSION_ANSWER, cause)


def _judge_counter_offer(request: SentRequest, profile: Profile) -> Iterator[Outcome]:
    offered, agreed = request.params.get("protocolVersion"), request.result.get("protocolVersion")
    spoken = profile.handshake_versions
    if offered != agreed and offered not in spoken and agreed in spoken:
        cause = f"Countered with {quote(agreed)}, though it supports {quote(spoken[-1])}."
        yield Outcome(LATEST_VERSION, None if agreed == spoken[-1] else cause)


def _judge_page(request: SentRequest, requests: Requests, code: object) -> Iterator[Outcome]:
    method, cursor = request.method, request.params["cursor"]
    if not any(listed == method for listed, _ in requests.cursors):
        return  # A list with a single page may well ignore the parameter.
    if cursor == UNKNOWN_CURSOR:
        cause = f"{reaction_words(code)} {method} with a cursor that it never gave out."
        yield Outcome(PAGINATION, None if code == INVALID_PARAMS else cause)
    elif code is not None:
        cause = f"Refused {method} with a cursor that it had given out."
        # A cursor may be good for one use only, and a list that changes may void it.
        is_fresh = all(each.step == request.step for each in _since_cursor(request, requests))
        yield Outcome(PAGINATION, cause if code in _LIFECYCLE_ERRORS else None, not is_fresh)
    else:
        cause = f"The pages of {method} go round in a circle."
        yield Outcome(PAGINATION, cause if _leads_back(request, requests) else None)


def _since_cursor(request: SentRequest, requests: Requests) -> list[SentRequest]:
    source = requests.cursors.get((request.method, str(request.params["cursor"])))
    return [each for each in requests.sent if source is None or each.step > source.step]


def _leads_back(request: SentRequest, requests: Requests) -> bool:
    """Whether this page, with its next cursor, is one of those that led to it."""
    keys, page = (LIST_KEYS.get(request.method, ""), "nextCursor"), request
    while earlier := requests.cursors.get((request.method, str(page.params.get("cursor")))):
        if earlier.step >= page.step:
            break
        if all(earlier.result.get(key) == request.result.get(key) for key in keys):
            return True
        page = earlier
    return False


def _judge_refusal(request: SentRequest, code: object) -> Iterator[Outcome]:
    meta = meta_of(request.message)
    version = meta.get(META_VERSION)
    if version is not None and META_CAPABILITIES not in meta:
        cause = f"{reaction_words(code)} a request that names no client capabilities."
        yield Outcome(_REQUEST_META, None if code == INVALID_PARAMS else cause)
    elif isinstance(version, str) and never_published(version) and code is not None:
        if code != UNSUPPORTED_VERSION:
            cause = f"{reaction_words(code)} a request in the unsupported version {quote(version)}."
            yield Outcome(_VERSION_REJECT, cause)
        elif not isinstance(member(request.error, "data").get("supported"), list):
            yield Outcome(_VERSION_REJECT, "Refused a version, and gave no data.supported.")
        else:
            yield Outcome(_VERSION_REJECT)


def _judge_result(request: SentRequest, profile: Profile) -> Iterator[Outcome]:
    result, required = request.result, _REQUIRED_MEMBER.get(request.method)
    is_final = result.get("resultType", "complete") == "complete" and "inputRequests" not in result
    if required is None or not is_final or "task" in request.params:
        return
    if required not in result:
        yield Outcome(RESULT_MATCHES, f"The result of {request.method} has no {required}.")
        return
    own, content = profile.stable_content.get(request_key(request.message)), result[required]
    is_anothers = own is not None and content != own and content in profile.stable_content.values()
    cause = "Answered one call with the result of another." if is_anothers else None
    yield Outcome(
        RESULT_MATCHES, cause, is_advice=True
    )  # Two tools can come to say the same thing.


def cancel_provoked(request: SentRequest, profile: Profile, now: float) -> bool:
    """Whether a call that was seen to be running ended early, and unusually, upon its cancel."""
    is_early = now - request.sent_at <= 0.9 * request.duration
    if request.in_batch or not request.was_overtaken or not is_early:
        return False
    if "result" not in (request.answer or {}) or request.result.get("isError"):
        return profile.serves(request.message)
    stable = profile.stable_content.get(request_key(request.message))
    return stable is not None and request.result.get("content") != stable


def cancel_ignored(request: SentRequest, now: float) -> bool:
    """Whether a call went on for long after the server had read its cancel."""
    read_at, duration = request.cancel_read_at, request.duration
    if read_at is None or not duration or request.in_batch:
        return False
    # The second test holds even if this process stalled, and then read both answers at once.
    return read_at - request.sent_at < 0.7 * duration and now - read_at > 0.25 * duration
