"""One thing that a verifier sends, and how. A list of them is a script, to shrink and replay."""

import json
from enum import IntEnum, StrEnum
from typing import Any, TypeAlias

from attrs import Factory, field, frozen

from ..core.vocabulary import Json, member
from .messages import PLAIN_REQUESTS, members_of, meta_of, with_params

#: Where a saved trace has a step's `header_mistake`.
HEADER_MISTAKE_KEY = "twist"
#: The keys that `Step.hints` can add to a record.
HINT_KEYS = frozenset(
    {"pace", "split", "layout", "padding", "extra", "withholds_replies", "delays_reading"}
    | {HEADER_MISTAKE_KEY, "client", "disruption"}
)
_PADDING_KEY = "com.example/padding"
_MOST_PADDING = 2**24
MOST_CLIENTS = 8
#: How long a stream that is `RESUMED_LATE` stays broken.
LATE_SECONDS = 0.3


class Pace(IntEnum):
    """What the verifier waits for before it takes a step."""

    #: Nothing: the message goes in the same write as the one before.
    JOINED = 0
    #: Nothing, but it has a write of its own.
    HURRIED = 1
    #: The answers to quick requests. Slow calls go on running.
    PROMPT = 2
    #: The same answers, and for the newest slow call to be well under way.
    MIDWAY = 3
    #: Every answer that the peer owes.
    SETTLED = 4


class JsonLayout(StrEnum):
    """How a message's JSON is written."""

    COMPACT = "compact"
    #: With spaces, with `\\u` escapes, and with its members in reverse order.
    LOOSE = "loose"
    #: With a carriage return before the newline.
    CRLF = "crlf"


class HeaderMistake(StrEnum):
    """A deliberate mistake in a request's HTTP headers."""

    FOREIGN_ORIGIN = "foreign-origin"
    NO_SESSION = "no-session"
    UNKNOWN_SESSION = "unknown-session"
    UNKNOWN_VERSION = "unknown-version"
    NO_METHOD = "no-method"
    WRONG_METHOD = "wrong-method"
    WRONG_NAME = "wrong-name"


class Disruption(StrEnum):
    """What a lawful client, or the network, does to HTTP connections along with a step."""

    # The step's own POST is dropped. It can be resumed only if its stream had an event id.
    RESUMED = "dropped, and resumed"
    RESUMED_LATE = "dropped, and resumed late"
    ABANDONED = "dropped"
    CUT = "dropped in the middle of its body"
    #: From here on, this client reads nothing and does nothing.
    STALLED = "never read"

    # These come just before the step's POST.
    GET_REOPENED = "GET dropped, and opened anew"
    GET_RESUMED = "GET dropped, and resumed"
    SECOND_GET = "second GET opened"
    OLDER_GET_DROPPED = "older GET dropped"

    #: For the end of input: the session is deleted before its streams are closed.
    IN_FLIGHT = "streams left open"


RESUMPTIONS = (Disruption.RESUMED, Disruption.RESUMED_LATE)
DROPS = (*RESUMPTIONS, Disruption.ABANDONED)
REOPENINGS = (Disruption.GET_REOPENED, Disruption.GET_RESUMED)
GET_DISRUPTIONS = (*REOPENINGS, Disruption.SECOND_GET, Disruption.OLDER_GET_DROPPED)


@frozen
class Step:
    #: An object, a batch, a `str` of text that is not JSON, or `None` for the end of our output.
    message: Any
    pace: Pace = Pace.PROMPT
    #: Sent in two writes.
    split: bool = False
    header_mistake: HeaderMistake | None = None
    layout: JsonLayout = JsonLayout.COMPACT
    #: How many characters are added to its `_meta` as it is sent, which keeps traces small.
    padding: int = 0
    #: The peer's own requests get no reply until this request has been answered.
    withholds_replies: bool = False
    #: The peer's output is left unread for a moment after this is sent.
    delays_reading: bool = field(default=False, kw_only=True)
    #: Which of several clients of one HTTP server takes it. The first one's end is the script's.
    client: int = field(default=0, kw_only=True)
    disruption: Disruption | None = field(default=None, kw_only=True)
    #: Whatever else a role needs in order to take the step again. It is saved with the trace.
    extra: Json = Factory(dict)
    #: The connection took it by itself, and will do so again, so a script can do without it.
    is_automatic: bool = False

    @property
    def members(self) -> list[Json]:
        return members_of(self.message)

    @property
    def method(self) -> str | None:
        method = self.message.get("method") if isinstance(self.message, dict) else None
        return method if isinstance(method, str) else None

    @property
    def has_request(self) -> bool:
        return any("method" in message and "id" in message for message in self.members)

    @property
    def is_plain(self) -> bool:
        """Whether it is a request for nothing in particular, written in the usual way."""
        is_usual = not (self.split or self.padding or self.header_mistake or self.delays_reading)
        is_usual = is_usual and self.disruption is None
        return self.method in PLAIN_REQUESTS and is_usual and self.layout is JsonLayout.COMPACT

    def to_bytes(self) -> bytes:
        """The message as it is sent, but for the newline."""
        message = self.message
        if isinstance(message, str):
            # A lone surrogate from U+DC80 stands for a byte that is not UTF-8.
            try:
                return message.encode(errors="surrogateescape")
            except UnicodeEncodeError:
                return message.encode(errors="replace")
        if self.padding and isinstance(message, dict) and "result" in message:
            result = member(message, "result")
            meta = {**member(result, "_meta"), _PADDING_KEY: "x" * self.padding}
            message = {**message, "result": {**result, "_meta": meta}}
        elif self.padding and isinstance(message, dict):
            meta = {**meta_of(message), _PADDING_KEY: "x" * self.padding}
            message = with_params(message, _meta=meta)
        if self.layout is JsonLayout.LOOSE and isinstance(message, dict):
            return f" {json.dumps(dict(reversed(message.items())))} ".encode()
        text = json.dumps(message, separators=(",", ":"), ensure_ascii=False)
        # Half a surrogate pair, echoed from the peer, becomes its JSON escape.
        return (text + "\r" * (self.layout is JsonLayout.CRLF)).encode(errors="backslashreplace")

    def hints(self) -> Json:
        """What a trace record needs, beyond the message, for a replay to send it the same way."""
        hints = {
            "pace": self.pace is not Pace.PROMPT and self.pace.name.lower(),
            "split": self.split,
            HEADER_MISTAKE_KEY: self.header_mistake and self.header_mistake.value,
            "layout": self.layout is not JsonLayout.COMPACT and self.layout.value,
            "padding": self.padding,
            "withholds_replies": self.withholds_replies,
            "delays_reading": self.delays_reading,
            "client": self.client,
            "disruption": self.disruption and self.disruption.value,
            "extra": self.extra,
        }
        return {key: value for key, value in hints.items() if value}


Script: TypeAlias = list[Step]


def step_in(stored: Json) -> Step | None:
    """A stored record's step, or `None` if it was sent in a way that this release lacks."""
    mistake, disruption = stored.get(HEADER_MISTAKE_KEY), stored.get("disruption")
    try:
        return Step(
            stored.get("message", stored.get("raw")),
            Pace[str(stored.get("pace", "prompt")).upper()],
            stored.get("split") is True,
            None if mistake is None else HeaderMistake(mistake),
            JsonLayout(stored.get("layout", JsonLayout.COMPACT)),
            min(int(stored.get("padding", 0)), _MOST_PADDING),
            stored.get("withholds_replies") is True,
            member(stored, "extra"),
            delays_reading=stored.get("delays_reading") is True,
            client=range(MOST_CLIENTS).index(stored.get("client", 0)),
            disruption=None if disruption is None else Disruption(disruption),
        )
    except (KeyError, ValueError, TypeError, OverflowError):
        return None
