"""The session store of workers that share a Redis. `http/server/store.py` explains each call."""

import asyncio
import math
import re
import secrets
from contextlib import suppress
from functools import partial
from itertools import count

from ....core.vocabulary import Json
from .announcer import Announcer
from .connection import Argument, Health, RedisConnection
from .reader import BLOCK_SECONDS, Listener, Reader, tell

#: A client's requests come in runs, and a lease is kept through the pauses of one.
_RELEASE_DELAY_SECONDS = 0.05
_LONGEST_RENEWAL_SECONDS = 60
_LONGEST_COLLECTION_SECONDS = 5
_COLLECTED_AT_ONCE = 100
#: One read can bring a whole inbox.
_READ_SECONDS = 20
_FLUSH_SECONDS = 1.0
_NAME_BYTES = 8
_WORKER_NAME = re.compile(f"[0-9a-f]{{{2 * _NAME_BYTES}}}")


class RedisStore:
    """Servers with different names can share one Redis without meeting.

    A worker has a lease on a session from `load` to `release`, and Redis lists the holders of
    these. A note is stored for them alone, or for the one worker that it names, and stays until it
    has been read. The worker keeps renewing its leases, so the sessions of a worker that has died
    expire like any other.

    A call that fails raises `ConnectionError`, and may be made again.
    """

    def __init__(self, url: str, name: str, idle_timeout: float, capacity: int) -> None:
        #: This worker's name. It has no hyphen, since it begins the ids of our requests.
        self.worker = secrets.token_hex(_NAME_BYTES)
        self._prefix = prefix = f"mcpfsm:{name}:"
        self._idle_timeout, self._capacity = idle_timeout, capacity
        keys = [prefix + key for key in ("sessions", "announcements", "announcements:state")]
        arguments: tuple[Argument, ...] = (
            *keys,
            prefix,
            self.worker,
            math.ceil(idle_timeout * 1000),
        )
        connect = partial(RedisConnection, url, arguments, Health(), key_count=len(keys))
        self._commands = connect()
        # A blocking read would hold up every command behind it.
        self._reads = connect(BLOCK_SECONDS + _READ_SECONDS)
        self._announcer = Announcer(self._commands)
        self._leased: dict[str, None] = {}
        #: Released here, but Redis has not been told yet.
        self._released: dict[str, None] = {}
        self._release_timer: asyncio.TimerHandle | None = None
        self._probe: asyncio.Future[tuple[object]] | None = None
        #: The epoch and the last announcement's id as this worker started, if Redis was up.
        self._start: list[bytes] | None = None
        self._deletions, self._collections = count(1), count(1)

    async def check(self) -> None:
        """Raise for a cluster, which can never work. A Redis that is only down for now passes."""
        with suppress(ConnectionError):
            self._start = await self._commands.run("check")
        await self._commands.close()  # Nothing else would, if the start then fails.
        if self._commands.has_met_cluster:
            raise ConnectionError(
                "This Redis is a cluster, where workers would not hear each other. "
                "Use one with cluster mode off."
            )

    async def is_reachable(self) -> bool:
        """Probes need no credentials, so those that overlap share one command to Redis."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.gather(self._commands.run("check"), return_exceptions=True)
        (outcome,) = await asyncio.shield(self._probe)
        return not isinstance(outcome, BaseException)

    async def create(self, key: str, snapshot: str) -> bool:
        return bool(await self._commands.run("create", key, snapshot, self._capacity))

    async def load(self, key: str) -> str | None:
        self._leased[key] = None
        self._released.pop(key, None)
        return _text(await self._commands.run("load", key))

    def release(self, key: str) -> None:
        if key in self._leased:
            self._released[key] = self._leased.pop(key)
            if self._release_timer is None:
                loop = asyncio.get_running_loop()
                self._release_timer = loop.call_later(_RELEASE_DELAY_SECONDS, self._send_releases)

    async def swap(self, key: str, expected: str, snapshot: str) -> str | None:
        return _text(await self._commands.run("swap", key, expected, snapshot))

    async def delete(self, key: str) -> str | None:
        return _text(await self._commands.run("delete", key, next(self._deletions)))

    async def send(self, key: str, note: bytes, to: str | None = None) -> None:
        if to is not None and (to == self.worker or not _WORKER_NAME.fullmatch(to)):
            return  # The client's id names no request that another worker could be waiting on.
        addressee = [] if to is None else [to]
        if not await self._commands.run("send", key, note, *addressee):
            cause = "The worker that this is for is out of reach, or has fallen behind. Try again."
            raise ConnectionError(cause)

    def announce(self, method: str, params: Json | None, principal: str | None = None) -> None:
        self._announcer.add(method, params, principal)

    async def run(self, listener: Listener) -> None:
        """Listen, and keep the sessions in use alive, until cancelled."""
        reader = Reader(self._reads, self._prefix, self.worker, self._leased, listener)
        if self._start is not None:
            reader.start_after(*self._start)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(reader.run())
                group.create_task(self._renew_leases(listener))
                group.create_task(self._collect_expired(listener))
        finally:
            await self._close()

    async def _close(self) -> None:
        try:
            releases = asyncio.wait([self._send_releases()], timeout=_FLUSH_SECONDS)
            await asyncio.gather(releases, self._announcer.close(_FLUSH_SECONDS))
        finally:
            await self._reads.retire()
            await self._commands.retire()

    def _send_releases(self) -> asyncio.Future[list[object]]:
        """A release that fails is not sent again: the lease runs out by itself."""
        if self._release_timer is not None:
            self._release_timer.cancel()
        keys, self._released, self._release_timer = self._released, {}, None
        replies = [self._commands.run("release", key) for key in keys]
        return asyncio.gather(*replies, return_exceptions=True)

    async def _renew_leases(self, listener: Listener) -> None:
        while True:
            await asyncio.sleep(min(self._idle_timeout / 4, _LONGEST_RENEWAL_SECONDS))
            replies = {key: self._commands.run("renew", key) for key in self._leased}
            outcomes = await asyncio.gather(*replies.values(), return_exceptions=True)
            for key, outcome in zip(replies, outcomes, strict=True):
                if outcome is None:
                    tell(listener.on_changed, key)

    async def _collect_expired(self, listener: Listener) -> None:
        number = next(self._collections)
        while True:
            found: list[bytes] = []
            with suppress(ConnectionError):  # The same number then gets the same sessions.
                found = await self._commands.run("collect_expired", number, _COLLECTED_AT_ONCE)
                number = next(self._collections)
            for key, snapshot in zip(found[::2], found[1::2], strict=True):
                if snapshot:
                    tell(listener.on_expired, key.decode(), snapshot.decode())
            if len(found) < 2 * _COLLECTED_AT_ONCE:
                await asyncio.sleep(min(self._idle_timeout / 4, _LONGEST_COLLECTION_SECONDS))


def _text(snapshot: bytes | None) -> str | None:
    return None if snapshot is None else snapshot.decode()
