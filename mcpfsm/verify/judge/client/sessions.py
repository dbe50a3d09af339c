"""The sessions of one run, and the requests in them.

A client may open several: it starts the server again, or initializes again after a 404. A session
is one process on stdio. On HTTP it is what follows an `initialize`, or all that follows none.
"""

import json

from attrs import Factory, define

from ....core.observer import Observer
from ....core.vocabulary import META_CAPABILITIES, MODERN, Json, member
from ....monitor.record import Record
from ...messages import DISCOVER, is_modern, meta_of, params_of

OPENING_METHODS = ("initialize", DISCOVER)


@define(eq=False)
class Question:
    """A request of ours that has not been answered."""

    message: Json
    #: The index of its step.
    step: int
    exchange: int | None
    in_batch: bool


@define(eq=False)
class Session:
    number: int
    observer: Observer = Factory(lambda: Observer(midway=False))
    #: All that the observer has been shown, but for logs, which change nothing.
    records: list[Record] = Factory(list)
    #: The params of the client's `initialize`, and our result.
    offer: Json = Factory(dict)
    agreement: Json = Factory(dict)
    #: The capabilities that we have declared, once we have.
    declared: Json | None = None
    questions: list[Question] = Factory(list)
    #: The ids of all our requests.
    used_ids: list[object] = Factory(list)
    listens: list["Request"] = Factory(list)
    #: Each request that was told that input is required, with the result that told it.
    awaiting_retry: list[tuple["Request", Json]] = Factory(list)
    #: The index of the step by which we ended it.
    ended_by: int | None = None
    #: The client has closed our stdin, or has sent DELETE.
    is_closed: bool = False
    #: Its `Mcp-Session-Id`.
    id: str | None = None

    @property
    def version(self) -> str | None:
        return self.agreement.get("protocolVersion")


@define(eq=False)
class Request:
    """A request of the client's."""

    message: Json
    session: Session
    #: It is the nth with its method in this run, from 1.
    nth: int
    #: The process that read it, or the HTTP exchange on which its answer goes.
    channel: int
    #: The requests of its batch, itself included, if it came in one.
    batch: list["Request"] | None = None
    #: It has been answered, or never will be.
    is_done: bool = False
    is_cancelled: bool = False
    #: The index and the time of the step by which we chose not to answer it.
    silenced: tuple[int, float] | None = None

    @property
    def id(self) -> object:
        return self.message["id"]

    @property
    def method(self) -> str:
        return str(self.message["method"])

    @property
    def params(self) -> Json:
        return params_of(self.message)

    @property
    def is_modern(self) -> bool:
        return is_modern(self.message)

    @property
    def version(self) -> str | None:
        return MODERN if self.is_modern else self.session.version

    @property
    def client_capabilities(self) -> Json:
        if self.is_modern:
            return member(meta_of(self.message), META_CAPABILITIES)
        return member(self.session.offer, "capabilities")

    @property
    def key(self) -> str:
        """What it asks for. A retry asks for the same."""
        asked = [self.params.get(key) for key in ("name", "uri", "arguments")]
        return json.dumps([self.method, *asked], sort_keys=True)
