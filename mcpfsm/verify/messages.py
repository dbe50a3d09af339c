"""Reading and building JSON-RPC messages as plain dicts."""

from typing import Literal

from ..core import parse
from ..core.vocabulary import META_VERSION, MODERN, Json, member

CANCELLED, INITIALIZED = "notifications/cancelled", "notifications/initialized"
DISCOVER, LISTEN = "server/discover", "subscriptions/listen"
#: The requests that ask for nothing in particular, one for each era.
PLAIN_REQUESTS = ("ping", DISCOVER)

# Values that no peer can know.
UNKNOWN_VERSION, FUTURE_VERSION = "1999-01-01", "9999-01-01"
UNKNOWN_METHOD, UNKNOWN_NOTIFICATION = "mcpfsm/unknown", "notifications/mcpfsm/unknown"
UNKNOWN_ID, UNKNOWN_CURSOR = "no-such-request", "no-such-cursor"
UNKNOWN_URI, UNKNOWN_NAME = "mcpfsm://no-such-resource", "mcpfsm-no-such-name"
UNKNOWN_TASK = "no-such-task"
NOT_JSON = "{not json"

#: As a step's `extra`: it is sent only once the work of the task that it names should be done.
AFTER_ITS_WORK: Json = {"sent": "after the task's work"}

#: How a client treats a server's question. To refuse is to reply with an error.
Attitude = Literal["accept", "decline", "refuse"]


def members_of(value: object) -> list[Json]:
    """The objects in a batch, or the one object that is a message."""
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict)]


def params_of(message: Json) -> Json:
    return member(message, "params")


def meta_of(message: Json) -> Json:
    return member(params_of(message), "_meta")


def is_modern(message: Json) -> bool:
    return parse.is_modern(message.get("method"), meta_of(message))


def names_unknown_version(request: Json) -> bool:
    return bool(meta_of(request).get(META_VERSION, MODERN) != MODERN)


def with_params(message: Json, **changes: object) -> Json:
    return {**message, "params": {**params_of(message), **changes}}


def notification(method: str, params: Json | None = None) -> Json:
    return {"jsonrpc": "2.0", "method": method, **({} if params is None else {"params": params})}


def reply_to(question: Json, attitude: Attitude = "accept") -> Json:
    """The response to a server's request."""
    if attitude == "refuse":
        outcome: Json = {"error": {"code": -1, "message": "The user refused."}}
    else:
        outcome = {"result": result_for(question, attitude)}
    return {"jsonrpc": "2.0", "id": question.get("id"), **outcome}


def result_for(question: Json, attitude: Attitude = "accept") -> Json:
    """The least that answers it: no roots, an empty sample, or a form that says no."""
    method, params = question.get("method"), params_of(question)
    if method == "roots/list":
        return {"roots": []}
    if method == "sampling/createMessage":
        return {"role": "assistant", "model": "none", "content": {"type": "text", "text": ""}}
    if method != "elicitation/create":
        return {}
    if attitude != "accept" or params.get("mode") == "url":
        return {"action": "decline"}
    fields = member(member(params, "requestedSchema"), "properties")
    return {"action": "accept", "content": {name: _blank(member(fields, name)) for name in fields}}


def _blank(schema: Json) -> object:
    choices = schema.get("enum")
    if isinstance(choices, list) and choices:
        return schema.get("default", choices[0])
    blanks = {"boolean": False, "integer": 0, "number": 0, "array": []}
    return blanks.get(str(schema.get("type")), "mcpfsm")
