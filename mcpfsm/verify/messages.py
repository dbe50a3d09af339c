"""The messages that a verifier builds."""

from typing import Literal

from .. import __version__
from ..core.vocabulary import Json, member
from ..monitor.messages import params_of

IDENTITY = {"name": "mcpfsm-verify", "version": __version__}
#: The client numbers its requests from here, which leaves the server's first ids free to be shared.
FIRST_ID = 101

# Values that no peer can know. The monitor has those whose refusal it judges.
UNKNOWN_NOTIFICATION, UNKNOWN_ID = "notifications/mcpfsm/unknown", "no-such-request"
UNKNOWN_URI, UNKNOWN_NAME = "mcpfsm://no-such-resource", "mcpfsm-no-such-name"
NOT_JSON = "{not json"

#: As a step's `extra`: it is sent only once the work of the task that it names should be done.
AFTER_ITS_WORK: Json = {"sent": "after the task's work"}

#: How a client treats a server's question. To refuse is to reply with an error.
Attitude = Literal["accept", "decline", "refuse"]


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
