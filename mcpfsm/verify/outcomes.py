"""Judging one answer against its request, and against what the server does on a new connection."""

from collections.abc import Iterator

from ..core.methods import LIST_KEYS
from ..core.vocabulary import (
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
from ..core.wire import quote
from .dealings import Asked
from .profile import Profile, work_of
from .steps import DISCOVER, meta_of, params_of

#: A rule that was put to the test, how it was broken if it was, and whether that is left open.
Outcome = tuple[str, str | None, bool]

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


def judge_answer(asked: Asked, profile: Profile, *, mixed_eras: bool) -> Iterator[Outcome]:
    """`mixed_eras` says that both were used on this connection, which a server need not allow."""
    code = member(asked.answer or {}, "error").get("code")
    if asked.is_modern and profile.speaks_modern and not mixed_eras and asked.is_owed:
        yield from _judge_refusal(asked, code)
    if code is None:
        yield from _judge_result(asked, profile)
    if not asked.is_legal or asked.cancel_step is not None:
        return
    refused = f"Refused {asked.method} with {quote(code)}"
    if asked.method == "ping" and not asked.is_modern:
        yield "ping-reply", None if code is None else f"{refused}.", mixed_eras
    elif profile.serves(asked.message):
        # What a tool or a resource does may well depend on earlier calls.
        is_fixed = asked.method in LIST_KEYS or asked.method == DISCOVER
        cause = f"{refused}, though a new connection serves it."
        yield "stateless", cause if code in _LIFECYCLE_ERRORS else None, mixed_eras or not is_fixed


def _judge_refusal(asked: Asked, code: object) -> Iterator[Outcome]:
    meta = meta_of(asked.message)
    version = meta.get(META_VERSION)
    reaction = "Served" if code is None else f"Answered {quote(code)} to"
    if version is not None and META_CAPABILITIES not in meta:
        cause = f"{reaction} a request that names no client capabilities."
        yield "request-meta", None if code == INVALID_PARAMS else cause, False
    elif isinstance(version, str) and never_published(version) and code is not None:
        cause = f"{reaction} a request in the unsupported version {quote(version)}."
        yield "version-reject", None if code == UNSUPPORTED_VERSION else cause, False


def _judge_result(asked: Asked, profile: Profile) -> Iterator[Outcome]:
    result, required = asked.result, _REQUIRED_MEMBER.get(asked.method)
    is_final = result.get("resultType", "complete") == "complete"
    if required is None or not is_final or "task" in params_of(asked.message):
        return
    if required not in result:
        yield "result-matches", f"The result of {asked.method} has no {required}.", False
        return
    own = profile.usual.get(work_of(asked.message))
    content = result[required]
    if own is not None and content != own and content in profile.usual.values():
        # Open, as two tools can come to say the same thing.
        yield "result-matches", "Answered one call with the result of another.", True
    else:
        yield "result-matches", None, False


def cancel_provoked(asked: Asked, profile: Profile, now: float) -> bool:
    """Whether a call that was seen to be running ended early, and unusually, upon its cancel."""
    if asked.in_batch or not asked.was_overtaken or now - asked.sent_at > 0.9 * asked.duration:
        return False
    if "result" not in (asked.answer or {}) or asked.result.get("isError"):
        return profile.serves(asked.message)
    usual = profile.usual.get(work_of(asked.message))
    return usual is not None and asked.result.get("content") != usual


def cancel_ignored(asked: Asked, now: float) -> bool:
    """Whether a call went on for long after the server had read its cancel."""
    read_at = asked.cancel_read_at
    if read_at is None or not asked.duration or asked.in_batch:
        return False
    # The second test holds even if this process stalled, and then read both answers at once.
    return read_at - asked.sent_at < 0.7 * asked.duration and now - read_at > 0.25 * asked.duration
