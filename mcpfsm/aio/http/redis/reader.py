"""Reads what the other workers have left for this one: its inbox, and their announcements.

A worker that has missed an announcement has to end its clients' streams, so it has to notice. There
are five ways to miss one.

- Redis dropped it as too old before we read it. Each entry names the one before it, and that one
  then lies past `_position`, which is the last that we read.
- Redis lost all of its data. It then makes a new epoch, which differs from `_epoch`.
- Redis lost its latest writes, in a crash or a failover. Its newest entry is then older than
  `_newest`, which is the newest that we know it once had.
- Its sender had no room to queue it, and sent `LOST` in its place.
- Its sender stopped before it could reach Redis. Redis then adds `LOST`, a minute later.
"""

import asyncio
import json
from collections.abc import Callable, Collection
from typing import Protocol, TypeAlias

from ....core.vocabulary import Json
from .announcer import LOST
from .connection import RETRY_SECONDS, Argument, RedisConnection, logger

#: A read waits this long for an entry. Between reads, a write shows that Redis is still primary.
BLOCK_SECONDS = 2
_ENTRIES_PER_READ = 256
#: More than Redis can add, so that an entry's id can be made one number.
_ENTRIES_PER_MILLISECOND = 1000

#: The id of a stream's entry: Redis's time in milliseconds, and a count within that millisecond.
_EntryId: TypeAlias = tuple[int, int]


class Listener(Protocol):
    """What the store tells its worker. None of these may block."""

    def on_note(self, key: str, note: bytes) -> None:
        """Another worker's `send`. It comes at least once."""

    def on_changed(self, key: str) -> None:
        """Another worker has swapped or deleted a session that this one uses, or may have."""

    def on_position(self, position: int) -> None:
        """The `ChangeLog` position of the announcements, or the loss, that are reported next."""

    def on_announcement(self, method: str, params: Json | None, principal: str | None) -> None: ...

    def on_own_announcement(self, method: str, params: Json | None, principal: str | None) -> None:
        """This worker's announcement, back from the store behind every earlier `on_changed`."""

    def on_announcements_lost(self) -> None: ...

    def on_expired(self, key: str, snapshot: str) -> None:
        """Exactly one worker hears this."""


class Reader:
    """Both streams keep their entries, so a reader that was cut off goes on where it stopped."""

    def __init__(
        self,
        connection: RedisConnection,
        prefix: str,
        worker: str,
        leased: Collection[str],
        listener: Listener,
    ) -> None:
        self._connection, self._leased, self._listener = connection, leased, listener
        self._worker = worker.encode()
        self._inbox = f"{prefix}inbox:{worker}".encode()
        self._announcements = f"{prefix}announcements".encode()
        self._started = asyncio.get_running_loop().time()
        #: The id and the size of each note that has been acted on, but is still in the inbox.
        self._handled: list[Argument] = []
        #: Announcements after this one are still to be read.
        self._position: _EntryId = (0, 0)
        #: The newest announcement that is known to have been in Redis, and the epoch it was in.
        self._newest: _EntryId = (0, 0)
        self._epoch: bytes | None = None

    def start_after(self, epoch: bytes, last: bytes) -> None:
        self._epoch = epoch
        self._position = self._newest = _entry_id(last)
        self._report_position(max(self._position, _start_of(epoch)))

    async def run(self) -> None:
        was_cut_off = False
        while True:
            try:
                await self._acknowledge(was_cut_off)
                was_cut_off = False
                await self._read()
            except ConnectionError:
                was_cut_off = True
                await asyncio.sleep(RETRY_SECONDS)

    async def _acknowledge(self, was_cut_off: bool) -> None:
        now, missed_changes, epoch, last = await self._connection.run("acknowledge", *self._handled)
        self._handled.clear()
        newest = _entry_id(last)
        has_lost_data = self._epoch is not None and (epoch != self._epoch or newest < self._newest)
        if self._epoch is None:
            # Clients may have been listening since we started, even if Redis was out of reach.
            elapsed = asyncio.get_running_loop().time() - self._started
            self._position = (now - int(elapsed * 1000) - 1, 0)
            # The log starts where the other workers' logs stand, unless that skips unread entries.
            self._report_position(min(self._position, max(newest, _start_of(epoch))))
        elif has_lost_data:
            self._position = newest
            # The log's position has to pass every lost entry, or a session could seem up to date.
            lost_until = _start_of(epoch) if epoch != self._epoch else (now - 1, 0)
            self._report_position(max(newest, lost_until))
            tell(self._listener.on_announcements_lost)
        self._epoch, self._newest = epoch, newest
        if missed_changes or was_cut_off or has_lost_data:
            for key in list(self._leased):
                tell(self._listener.on_changed, key)

    async def _read(self) -> None:
        options = ("COUNT", _ENTRIES_PER_READ, "BLOCK", BLOCK_SECONDS * 1000)
        after = ("0", "{}-{}".format(*self._position))
        streams = await self._connection.submit(
            "XREAD", *options, "STREAMS", self._inbox, self._announcements, *after
        )
        for stream, entries in streams or ():
            for entry_id, fields in entries:
                if stream == self._inbox:
                    self._take_note(entry_id, *fields[1::2])
                else:
                    self._take_announcements(entry_id, *fields[1::2])
                    await asyncio.sleep(0)  # So that the clients' streams are written meanwhile.

    def _take_note(self, entry_id: bytes, kind: bytes, key: bytes, data: bytes) -> None:
        self._handled += [entry_id, len(data)]
        if kind == b"note":
            tell(self._listener.on_note, key.decode(), data)
        else:
            tell(self._listener.on_changed, key.decode())

    def _take_announcements(
        self, entry_id: bytes, previous: bytes, sender: bytes, batch: bytes
    ) -> None:
        listener, is_ours = self._listener, sender == self._worker
        was_trimmed = _entry_id(previous) > self._position
        self._position = _entry_id(entry_id)
        self._newest = max(self._newest, self._position)
        self._report_position(self._position)
        if was_trimmed or batch == LOST:
            tell(listener.on_announcements_lost)
        if batch != LOST:
            take = listener.on_own_announcement if is_ours else listener.on_announcement
            for line in batch.split(b"\n"):
                tell(take, *json.loads(line))

    def _report_position(self, entry_id: _EntryId) -> None:
        milliseconds, count = entry_id
        tell(self._listener.on_position, milliseconds * _ENTRIES_PER_MILLISECOND + count)


def tell(callback: Callable[..., None], *arguments: object) -> None:
    """A failure with one entry must not keep the listener from hearing the next."""
    try:
        callback(*arguments)
    except Exception:
        logger.exception("Could not act on news from the session store.")


def _start_of(epoch: bytes) -> _EntryId:
    """An id that lies just before every entry of `epoch`."""
    seconds, _, microseconds = epoch.partition(b".")
    return int(seconds) * 1000 + int(microseconds) // 1000 - 1, 0


def _entry_id(text: bytes) -> _EntryId:
    milliseconds, _, count = text.partition(b"-")
    return int(milliseconds), int(count)
