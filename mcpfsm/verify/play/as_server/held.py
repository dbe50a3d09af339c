"""The client's sessions and requests, as the server has to serve them."""

from attrs import Factory, define

from ....core.vocabulary import CLIENT, META_CAPABILITIES, SERVER, Json, member
from ....monitor.requests import SeenRequest
from ....monitor.session import SeenSession


@define(eq=False)
class ServedSession:
    #: What the trace calls it. The first has none.
    label: str | None
    seen: SeenSession
    #: The ids of all our requests.
    used_ids: list[object] = Factory(list)
    listens: list["HeldRequest"] = Factory(list)
    #: Its `Mcp-Session-Id`.
    id: str | None = None

    @property
    def questions(self) -> list[SeenRequest]:
        """Our requests that the client has yet to answer."""
        return self.seen.requests[SERVER].awaited

    @property
    def is_closed(self) -> bool:
        """Whether the client has closed our stdin, or has sent DELETE."""
        return CLIENT in self.seen.ended

    @property
    def was_ended(self) -> bool:
        """Whether we have ended it."""
        return self.seen.ended_by is not None


@define(eq=False)
class HeldRequest:
    seen: SeenRequest
    session: ServedSession
    #: It is the nth with its method in this run, from 1.
    nth: int
    #: The process that read it, or the HTTP exchange on which its answer goes.
    channel: int
    #: The requests of its batch, itself included, if it came in one.
    batch: list["HeldRequest"] | None = None
    #: We have answered it, or never will.
    is_done: bool = False
    #: The index and the time of the step by which we chose not to answer it.
    silenced: tuple[int, float] | None = None

    @property
    def method(self) -> str:
        return self.seen.method

    @property
    def params(self) -> Json:
        return self.seen.params

    @property
    def is_modern(self) -> bool:
        return self.seen.is_modern

    @property
    def is_cancelled(self) -> bool:
        return self.seen.cancel_step is not None

    @property
    def version(self) -> str | None:
        return self.seen.revision or self.session.seen.agreed_version

    @property
    def client_capabilities(self) -> Json:
        if self.is_modern:
            return member(self.seen.meta, META_CAPABILITIES)
        return member(self.session.seen.offer or {}, "capabilities")
