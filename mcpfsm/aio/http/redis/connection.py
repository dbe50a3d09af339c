"""One connection to Redis, shared by any number of callers.

Commands that are submitted while a round trip is under way go out together in the next one. So a
thousand requests at once cost a few round trips, no caller waits for a free connection, and Redis
runs the commands in the order in which they were submitted.
"""

import asyncio
import hashlib
import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any, TypeAlias

from redis.asyncio import BlockingConnectionPool
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

logger = logging.getLogger("mcpfsm")

Argument: TypeAlias = bytes | str | int
_Pending: TypeAlias = tuple[tuple[Argument, ...], asyncio.Future[Any]]

#: How long background work waits after a failure, before it tries again.
RETRY_SECONDS = 0.2
_TIMEOUT_SECONDS = 2.0
_TIMEOUT_STEPS = 20
_SLOWEST_BYTES_PER_SECOND = 4 * 1024 * 1024
_COMMANDS_PER_ROUND_TRIP = 256
#: From Redis's replies to keys in several slots, and to the choice of a database. A plain redis-py
#: connection has no exception of its own for the second.
_CLUSTER_REFUSALS = ("hash to the same slot", "in cluster mode")


class Health:
    """Logs when Redis begins to fail and when it is back, not each failure."""

    def __init__(self, consequence: str = "sessions get 503") -> None:
        self._consequence = consequence
        self._failing: set[object] = set()

    def failed(self, connection: object, error: Exception) -> None:
        if not self._failing:
            cause = str(error) or "it did not answer in time"
            logger.warning("Redis is failing, so %s for now: %s", self._consequence, cause)
        self._failing.add(connection)

    def worked(self, connection: object) -> None:
        if self._failing == {connection}:
            logger.warning("Redis is back.")
        self._failing.discard(connection)


class RedisConnection:
    """`script_arguments` begin each call of the script, and the first `key_count` are its keys.

    Replies may take `extra_seconds` longer than the URL's timeout.
    """

    def __init__(
        self,
        url: str,
        script_arguments: tuple[Argument, ...],
        health: Health,
        extra_seconds: float = 0,
        script: str = "store.lua",
        key_count: int = 1,
    ) -> None:
        self._script = files(__package__).joinpath(script).read_bytes()
        self._script_id = hashlib.sha1(self._script, usedforsecurity=False).hexdigest()
        options: dict[str, Any] = {**parse_url(url)}
        self._timeout = options.get("socket_timeout", _TIMEOUT_SECONDS) + extra_seconds
        # Timeouts and retries are done here, and replies are read in the shapes of RESP2.
        options |= {
            "socket_timeout": None,
            "socket_connect_timeout": None,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            "decode_responses": False,
        }
        pool = BlockingConnectionPool(**options)
        self._redis = pool.connection_class(**pool.connection_kwargs)
        self._script_arguments, self._health = (key_count, *script_arguments), health
        #: Redis has refused a command in the way that only a cluster does.
        self.has_met_cluster = False
        self._queue: deque[_Pending] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._is_retired = False

    def submit(self, *command: Argument) -> asyncio.Future[Any]:
        """The future of the reply, which fails with `ConnectionError` and nothing else."""
        reply = asyncio.get_running_loop().create_future()
        if self._is_retired:
            _fail([(command, reply)])
            return reply
        self._queue.append((command, reply))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_queue())
        return reply

    def run(self, action: str, *arguments: Argument) -> asyncio.Future[Any]:
        """Submit one of the actions in the script."""
        return self.submit("EVALSHA", self._script_id, *self._script_arguments, action, *arguments)

    async def close(self) -> None:
        if self._sender is not None:
            self._sender.cancel()
            await asyncio.wait([self._sender])
        await self._redis.disconnect(nowait=True)

    async def retire(self) -> None:
        """Close for good. A late command would otherwise open a socket that nobody closes."""
        self._is_retired = True
        await self.close()

    async def _send_queue(self) -> None:
        batch: list[_Pending] = []
        try:
            while self._queue:
                count = min(len(self._queue), _COMMANDS_PER_ROUND_TRIP)
                batch = [self._queue.popleft() for _ in range(count)]
                # The first try may be on a connection from before a restart or a failover.
                error = await self._try(batch) and await self._try(batch)
                if error is None:
                    self._health.worked(self)
                    continue
                self._health.failed(self, error)
                if not isinstance(error, ResponseError):
                    return  # The rest of the queue would only wait to fail in the same way.
                _fail(batch)
        finally:
            _fail([*batch, *self._queue])
            self._queue.clear()

    async def _try(self, batch: list[_Pending]) -> Exception | None:
        """Send the commands that have no reply yet, and return what went wrong, if anything."""
        unanswered = [(command, reply) for command, reply in batch if not reply.done()]
        packed = self._redis.pack_commands(command for command, _ in unanswered)
        seconds = self._timeout + sum(map(len, packed)) / _SLOWEST_BYTES_PER_SECOND
        error: Exception | None = None
        try:
            async with _timeout_in_steps(seconds):
                if not self._redis.is_connected:
                    await self._redis.connect()  # type: ignore[no-untyped-call]
                    await self._redis.send_command("SCRIPT", "LOAD", self._script)
                    await self._redis.read_response()
                await self._redis.send_packed_command(packed)
                for _, reply in unanswered:
                    try:
                        value = await self._redis.read_response()
                    except ResponseError as refusal:
                        error = refusal
                    else:
                        if not reply.done():
                            reply.set_result(value)
        except (RedisError, OSError) as failure:
            error = failure
        if error is not None:
            self.has_met_cluster = any(words in str(error) for words in _CLUSTER_REFUSALS)
            # Also after a refusal: a primary that was demoted stays connected and answers
            # READONLY, and only a new connection finds where the address leads now.
            await self._redis.disconnect(nowait=True)
        return error


def _fail(batch: list[_Pending]) -> None:
    for _, reply in batch:
        if not reply.done():
            reply.set_exception(ConnectionError("The store cannot be reached. Try again."))


@asynccontextmanager
async def _timeout_in_steps(seconds: float) -> AsyncIterator[None]:
    """A timeout that does not blame Redis for the time that this worker spends on other work.

    With thousands of requests, one turn of the event loop can outlast a plain timeout, which then
    fires although the reply has long been waiting. Here, such a turn uses up one step only.
    """
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def step(remaining: int) -> None:
        nonlocal timer
        if remaining:
            timer = loop.call_later(seconds / _TIMEOUT_STEPS, step, remaining - 1)
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds / _TIMEOUT_STEPS, step, _TIMEOUT_STEPS - 1)
        try:
            yield
        finally:
            timer.cancel()
