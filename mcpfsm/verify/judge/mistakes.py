"""The client's mistakes that no rule of the table covers, and which of the others excuse what.

A mistake is named by the id of the rule that it breaks or, if there is none, by a phrase.
"""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from ...core.vocabulary import Json
from ..messages import is_modern, params_of
from ..rules import rules_named
from ..steps import Layout, Step

#: How far the handshake has come: "agreed" is between its result and `initialized`.
Stage: TypeAlias = Literal["unopened", "agreed", "ready"]

BEFORE_HANDSHAKE = "a message before the handshake"
REUSE = "reuse of an id or a token that may be in use"

#: These excuse nothing: the specification fixes the reaction, or two messages merely crossed.
EXCUSE_NOTHING = {
    rule.id
    for rule in rules_named(
        "request-meta", "task-extension", "cancel-race", "cancel-stop", "unanswered"
    )
}
#: 2026-07-28 lets a client ask for anything, and learn from the error.
LEGAL_IF_MODERN = {rule.id for rule in rules_named("negotiated-only", "method-known")}
#: After these it is unclear which request a message is about, so few rules can be judged at all.
MAKE_IDS_AMBIGUOUS = {
    REUSE,
    *(r.id for r in rules_named("id-fresh", "id-not-pending", "progress-token")),
}

_REQUIRED_PARAM = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "resources/subscribe": "uri",
    "resources/unsubscribe": "uri",
    "completion/complete": "ref",
    "subscriptions/listen": "notifications",
}


def mistakes_of_form(step: Step) -> Iterator[str]:
    """What our own dispatchers put up with, or leave to a handler, but a server need not."""
    if step.layout is Layout.CRLF:
        yield "a line that ends in CRLF"
    for message in step.members:
        if not isinstance(message.get("params", {}), dict):
            yield "params that are no object"
        elif _lacks_param(message):
            yield "a request that lacks a required parameter"


def _lacks_param(message: Json) -> bool:
    required = _REQUIRED_PARAM.get(str(message.get("method")))
    return required is not None and not isinstance(params_of(message).get(required), str | dict)


def is_in_era(message: Json, *, in_batch: bool, stage: Stage, speaks_modern: bool) -> bool:
    """Whether a request may come now, in the cases that the table lets pass."""
    if is_modern(message):  # That revision has no batches, whatever a handshake agreed.
        return speaks_modern and not in_batch
    if message["method"] != "ping":
        return True
    # Whether a ping may come before initialize is undecided.
    return stage == "ready" or (stage == "agreed" and not in_batch)
