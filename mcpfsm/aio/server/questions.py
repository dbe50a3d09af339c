"""What the ways of asking a client share: keys for questions, and the shapes of 2026-07-28."""

import hashlib
import json

from ...core.vocabulary import INTERNAL_ERROR, INVALID_PARAMS, Json
from ..errors import RpcError

_NOT_PART_OF_THE_CALL = ("_meta", "inputResponses", "requestState")


def new_key(name: str, used: set[str]) -> str:
    """A key names one question of a call, so an old answer is never taken for a new question."""
    key, number = name, len(used)
    while key in used:
        key, number = f"{name}-{number}", number + 1
    used.add(key)
    return key


def input_required(questions: Json, state: str) -> Json:
    """With no questions, it only tells the client to come back."""
    asked = {"inputRequests": questions} if questions else {}
    return {"resultType": "input_required", **asked, "requestState": state}


def answers_in(params: Json) -> dict[str, Json]:
    """What a retry brings. Whatever is no answer is left out, so its question is asked again."""
    given = params.get("inputResponses", {})
    if not isinstance(given, dict):
        raise RpcError(INVALID_PARAMS, "inputResponses is not an object.")
    return {key: answer for key, answer in given.items() if isinstance(answer, dict)}


def repeated_by_retries(params: Json) -> Json:
    """Clients differ on whether a retry spells out empty arguments."""
    return {
        key: value
        for key, value in params.items()
        if key not in _NOT_PART_OF_THE_CALL and value not in (None, {})
    }


def request_digest(method: str, params: Json) -> str:
    return digest([method, repeated_by_retries(params)])


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def asking_failed(cause: object) -> RpcError:
    """The client's own error code would read as if it were about the client's request."""
    words = cause.message if isinstance(cause, RpcError) else cause
    return RpcError(INTERNAL_ERROR, f"Asking the client for input failed: {words}")
