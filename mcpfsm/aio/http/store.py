"""What a store that workers share has to offer. `mcpfsm.http.server.store` explains each call."""

from typing import Protocol

from ...core.vocabulary import Json


class Listener(Protocol):
    """What a store tells its worker. None of these may block."""

    def on_note(self, key: str, note: bytes) -> None:
        """Another worker's `send`. It comes at least once."""

    def on_changed(self, key: str) -> None:
        """Another worker has swapped or deleted a session that this one uses, or may have."""

    def on_position(self, position: int) -> None:
        """Where the announcements or the loss that come next lie, in an order that all share."""

    def on_announcement(self, method: str, params: Json | None, principal: str | None) -> None: ...

    def on_own_announcement(self, method: str, params: Json | None, principal: str | None) -> None:
        """This worker's announcement, back from the store behind every earlier `on_changed`."""

    def on_announcements_lost(self) -> None: ...

    def on_expired(self, key: str, snapshot: str) -> None:
        """Exactly one worker hears this."""


class Store(Protocol):
    """Each call bounds its own time, and raises `ConnectionError` if it may be tried again."""

    #: This worker's name: random, and with no hyphen.
    worker: str

    async def check(self) -> None:
        """Raise if this store can never work. One that is only out of reach for now passes."""

    async def is_reachable(self) -> bool:
        """Whether the store takes a write now."""

    async def create(self, key: str, snapshot: str) -> bool: ...

    async def load(self, key: str) -> str | None: ...

    def release(self, key: str) -> None: ...

    async def swap(self, key: str, expected: str, snapshot: str) -> str | None: ...

    async def delete(self, key: str) -> str | None: ...

    async def send(self, key: str, note: bytes, to: str | None = None) -> None: ...

    def announce(self, method: str, params: Json | None, principal: str | None = None) -> None:
        """Pass an announcement on to the other workers."""

    async def run(self, listener: Listener) -> None:
        """Listen, and keep the sessions in use alive, until cancelled."""
