"""Sessions in Redis, so that any worker can serve any of them."""

import asyncio
import json
import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.client import PubSub
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from ...core.vocabulary import Json
from ..driver import logger
from .asgi import Unavailable
from .store import Listener

_TIMEOUT_SECONDS = 2.0
_RECONNECT_SECONDS = 0.2
_PING_SECONDS = 5.0

# KEYS are the session and the index, a sorted set of expiry times by which sessions are counted.
# ARGV[1] is the idle timeout in milliseconds. Each script can safely be run twice.
_PRELUDE = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stored = redis.call('GET', KEYS[1])
local function keep(snapshot)
    if snapshot ~= stored then redis.call('SET', KEYS[1], snapshot) end
    redis.call('PEXPIRE', KEYS[1], ARGV[1])
    redis.call('ZADD', KEYS[2], now + ARGV[1], KEYS[1])
    if redis.call('PTTL', KEYS[2]) < tonumber(ARGV[1]) then
        redis.call('PEXPIRE', KEYS[2], ARGV[1])
    end
    return snapshot
end
"""
_SCRIPTS = {
    "create": """
        redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
        return (stored or redis.call('ZCARD', KEYS[2]) < tonumber(ARGV[3])) and keep(ARGV[2])
    """,
    "load": "return stored and keep(stored)",
    "swap": "return stored and keep(stored == ARGV[2] and ARGV[3] or stored)",
    "delete": "redis.call('DEL', KEYS[1]) redis.call('ZREM', KEYS[2], KEYS[1])",
}


class RedisStore:
    """Servers with different names can share one Redis without meeting."""

    shared = True

    def __init__(self, url: str, name: str, idle_timeout: float, capacity: int) -> None:
        pool = BlockingConnectionPool.from_url(
            url,
            decode_responses=True,
            timeout=_TIMEOUT_SECONDS,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 1),  # A pooled connection may predate a restart.
        )
        self._redis = Redis.from_pool(pool)
        self._scripts = {
            action: self._redis.register_script(_PRELUDE + script)
            for action, script in _SCRIPTS.items()
        }
        self._prefix = f"mcpfsm:{name}"
        # Channels, unlike keys, are common to all of a Redis server's databases.
        self._channel = f"{self._prefix}:notes:{pool.connection_kwargs.get('db', 0)}"
        self._worker = secrets.token_hex(8)
        self._idle_ms, self._capacity = math.ceil(idle_timeout * 1000), capacity
        self._failing = False

    async def create(self, key: str, snapshot: str) -> bool:
        return await self._run("create", key, snapshot, self._capacity) is not None

    async def load(self, key: str) -> str | None:
        return await self._run("load", key)

    async def swap(self, key: str, expected: str, snapshot: str) -> str | None:
        return await self._run("swap", key, expected, snapshot)

    async def delete(self, key: str) -> None:
        await self._run("delete", key)

    async def publish(self, note: Json) -> None:
        with self._watching_health():
            await self._redis.publish(self._channel, json.dumps({**note, "from": self._worker}))

    async def run(self, listener: Listener) -> None:
        try:
            while True:
                with suppress(Unavailable), self._watching_health():
                    async with self._redis.pubsub() as pubsub:
                        await self._listen(pubsub, listener)
                await asyncio.sleep(_RECONNECT_SECONDS)
        finally:
            await self._redis.aclose()

    async def _listen(self, pubsub: PubSub, listener: Listener) -> None:
        await pubsub.subscribe(self._channel)
        pinged = False
        while True:
            event = await pubsub.get_message(timeout=_PING_SECONDS)
            if event is None and pinged:
                raise TimeoutError("it did not answer a ping")
            if pinged := event is None:
                await pubsub.ping()
            elif event["type"] == "subscribe":  # Also after the library has reconnected by itself.
                await listener(None)
            elif event["type"] == "message":
                await self._pass_on(event["data"], listener)

    async def _pass_on(self, data: str, listener: Listener) -> None:
        try:
            note = json.loads(data)
            if note["from"] != self._worker:
                await listener(note)
        except Exception:  # It may be a later release's, and must not end the listening.
            logger.exception("Could not act on another worker's note.")

    async def _run(self, action: str, key: str, *arguments: Any) -> str | None:
        keys = [f"{self._prefix}:session:{key}", f"{self._prefix}:sessions"]
        with self._watching_health():
            snapshot = await self._scripts[action](keys, [self._idle_ms, *arguments])
        return snapshot or None

    @contextmanager
    def _watching_health(self) -> Iterator[None]:
        """Turn any failure into `Unavailable`, and log only the changes."""
        try:
            yield
        except (RedisError, OSError) as error:
            if not self._failing:
                logger.warning("Redis is failing, so sessions get 503 for now: %s", error)
            self._failing = True
            raise Unavailable("The session store cannot be reached. Try again.") from error
        if self._failing:
            logger.warning("Redis is back.")
        self._failing = False
