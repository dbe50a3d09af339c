"""One thing that the client does. A list of them is a script, to be shrunk, saved and replayed."""

from enum import IntEnum, StrEnum
from typing import Any

from attrs import frozen

from ..core.vocabulary import CLIENT, META_CAPABILITIES, META_VERSION, Json, member
from ..trace.record import Record, TraceError

CANCELLED, INITIALIZED = "notifications/cancelled", "notifications/initialized"
#: It was never published, so no server can support it.
UNKNOWN_VERSION = "1999-01-01"
DISCOVER, LISTEN = "server/discover", "subscriptions/listen"


class Pace(IntEnum):
    """What the client waits for before it takes a step."""

    #: Nothing: the message goes in the same write as the one before.
    JOINED = 0
    #: Nothing, but it has a write of its own.
    HURRIED = 1
    #: The answers to quick requests. Slow calls go on running.
    PROMPT = 2
    #: Those, and for the newest slow call to be well under way.
    MIDWAY = 3
    #: Every answer that the server owes.
    SETTLED = 4


class Twist(StrEnum):
    """A deliberate mistake in a request's HTTP headers."""

    FOREIGN_ORIGIN = "foreign-origin"
    NO_SESSION = "no-session"
    UNKNOWN_SESSION = "unknown-session"
    UNKNOWN_VERSION = "unknown-version"
    NO_METHOD = "no-method"
    WRONG_METHOD = "wrong-method"
    WRONG_NAME = "wrong-name"


@frozen
class Step:
    #: An object, a batch, a `str` of text that is not JSON, or `None` for the end of input.
    message: Any
    pace: Pace = Pace.PROMPT
    #: Sent in two writes.
    split: bool = False
    twist: Twist | None = None
    #: The conversation took it by itself, and will do so again, so a script can do without it.
    is_automatic: bool = False

    @property
    def members(self) -> list[Json]:
        values = self.message if isinstance(self.message, list) else [self.message]
        return [value for value in values if isinstance(value, dict)]

    @property
    def method(self) -> str | None:
        method = self.message.get("method") if isinstance(self.message, dict) else None
        return method if isinstance(method, str) else None

    @property
    def has_request(self) -> bool:
        return any("method" in message and "id" in message for message in self.members)

    def hints(self) -> Json:
        """What a trace record needs, beyond the message, for a replay to send it the same way."""
        pace = None if self.pace is Pace.PROMPT else self.pace.name.lower()
        hints = {"pace": pace, "split": self.split, "twist": self.twist and self.twist.value}
        return {key: value for key, value in hints.items() if value}


def script_in(trace: list[Json]) -> list[Step]:
    """The client's part of a trace's first connection."""
    script: list[Step] = []
    for stored in trace:
        record = Record.from_json(stored)
        if script and (record.kind == "open" or script[-1].message is None):
            break
        if record.sender is not CLIENT:
            continue
        try:
            pace = Pace[str(stored.get("pace", "prompt")).upper()]
            twist = Twist(stored["twist"]) if "twist" in stored else None
        except (KeyError, ValueError):
            raise TraceError("a record has a pace or a twist that this release lacks") from None
        script.append(Step(record.message, pace, stored.get("split") is True, twist))
    return script


def params_of(message: Json) -> Json:
    return member(message, "params")


def meta_of(message: Json) -> Json:
    return member(params_of(message), "_meta")


def is_modern(message: Json) -> bool:
    meta = meta_of(message)
    return META_VERSION in meta or META_CAPABILITIES in meta or message.get("method") == DISCOVER


def with_params(message: Json, **changes: object) -> Json:
    return {**message, "params": {**params_of(message), **changes}}


def notification(method: str, params: Json | None = None) -> Json:
    return {"jsonrpc": "2.0", "method": method, **({} if params is None else {"params": params})}


def reply_to(question: Json, how: str = "accept") -> Json:
    """The response to a server's request. `how` is "accept", "decline" or "refuse"."""
    if how == "refuse":
        outcome: Json = {"error": {"code": -1, "message": "The user refused."}}
    else:
        outcome = {"result": answer_to(question, how)}
    return {"jsonrpc": "2.0", "id": question.get("id"), **outcome}


def answer_to(question: Json, how: str = "accept") -> Json:
    """The least that answers it: no roots, an empty sample, and a form that says no."""
    method, params = question.get("method"), params_of(question)
    if method == "roots/list":
        return {"roots": []}
    if method == "sampling/createMessage":
        return {"role": "assistant", "model": "none", "content": {"type": "text", "text": ""}}
    if method != "elicitation/create":
        return {}
    if how != "accept" or params.get("mode") == "url":
        return {"action": "decline"}
    fields = member(member(params, "requestedSchema"), "properties")
    return {"action": "accept", "content": {name: _blank(member(fields, name)) for name in fields}}


def _blank(schema: Json) -> object:
    choices = schema.get("enum")
    if isinstance(choices, list) and choices:
        return schema.get("default", choices[0])
    blanks = {"boolean": False, "integer": 0, "number": 0, "array": []}
    return blanks.get(str(schema.get("type")), "mcpfsm")
