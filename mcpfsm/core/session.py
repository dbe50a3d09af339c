"""One connection, as its embedder sees it."""

from collections.abc import Callable
from enum import Enum, auto
from random import SystemRandom

from transitions import EventData

from .connection import Connection, ConnectionState
from .events import Agreement
from .session_data import unkept
from .vocabulary import Json, member


class UserCode(Enum):
    """The two kinds of an embedder's code that the machine calls."""

    GUARD = auto()
    CALLBACK = auto()


class Session:
    """What guards, callbacks and handlers are given. It is the model of the `transitions` machine.

    2026-07-28 has no sessions, so such a request has the session of whatever carried it: the
    connection on stdio, and one of its own over HTTP and in memory. Its state stays DISCONNECTED.
    """

    __slots__ = (
        *("_conn", "_id", "_principal", "_data", "_on_data_use", "_discovered"),
        *("_due", "_running", "__weakref__"),
    )

    def __init__(
        self, conn: Connection, id: str | None = None, principal: str | None = None
    ) -> None:
        # The machine and the dispatchers use these. They are not for embedders.
        self._conn, self._id, self._principal = conn, id, principal
        self._data: Json = {}
        self._on_data_use: Callable[[], None] | None = None
        #: A client's agreement, where it came from `server/discover` and not from a handshake.
        self._discovered: Agreement | None = None
        #: The firings whose callbacks have yet to run, oldest first.
        self._due: list[EventData] = []
        self._running: UserCode | None = None

    def __repr__(self) -> str:
        return f"<Session {self.id} {self.state}>"

    def _forbid_in_guard(self) -> None:
        if self._running is UserCode.GUARD:
            raise RuntimeError("A guard cannot use the dispatcher. Do that in a callback.")

    def _stop_keeping_data(self) -> None:
        """Nothing will store `data` from now on, so a write to it raises."""
        self._on_data_use = None
        self._data = unkept(self._data)

    @property
    def id(self) -> str:
        """A name for logs and tables, the same on every worker. It is not `Mcp-Session-Id`."""
        if self._id is None:
            self._id = SystemRandom().randbytes(16).hex()
        return self._id

    @property
    def state(self) -> ConnectionState:
        return self._conn.state

    @property
    def principal(self) -> str | None:
        """Who the host application says the client is, if it says."""
        return self._principal

    @property
    def data(self) -> Json:
        """Yours to keep JSON values in. It travels in the snapshot.

        Where the session ends with its one request, a write raises `RuntimeError`.
        """
        if self._on_data_use is not None:
            self._on_data_use()
        return self._data

    @property
    def agreement(self) -> Agreement | None:
        """What the two sides settled on, once `initialize` has been answered."""
        offer, answer = self._conn.offer, self._conn.answer
        if self._discovered or offer is None or not (answer and "protocolVersion" in answer):
            return self._discovered
        return Agreement(
            answer["protocolVersion"],
            member(offer, "capabilities"),
            member(offer, "clientInfo"),
            member(answer, "capabilities"),
            member(answer, "serverInfo"),
            answer.get("instructions"),
        )
