"""Redis in memory. It runs mcpfsm's own Lua scripts, on the version of Lua that Redis has."""

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any

from lupa.lua51 import LuaRuntime, lua_type
from redis import exceptions

from .keyspace import Keyspace
from .world import World

Command = tuple[bytes, ...]

_LUA = LuaRuntime(encoding=None)


class Redis:
    """The data and the scripts, with no loop. `clock` gives the seconds since 1970."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._scripts: dict[bytes, Any] = {}
        self.keyspace = Keyspace(clock)

    def execute(self, *command: bytes | str | int) -> Any:
        name, *arguments = map(_encoded, command)
        self.keyspace.read_clock()
        if name == b"SCRIPT":
            digest = hashlib.sha1(arguments[1], usedforsecurity=False).hexdigest().encode()
            self._scripts[digest] = _compiled(arguments[1])
            return digest
        if name != b"EVALSHA":
            return self.keyspace.call(name, *arguments)
        digest, key_count, *arguments = arguments
        keys, values = arguments[: int(key_count)], arguments[int(key_count) :]
        return _from_lua(self._scripts[digest](_to_lua(keys), _to_lua(values), self._call))

    def lose_data(self) -> None:
        self.keyspace = Keyspace(self._clock)

    def _call(self, *command: bytes | float) -> Any:
        return _to_lua(self.keyspace.call(*map(_encoded, command)))


class RedisServer(Redis):
    """What workers connect to. While it is not up it refuses them, or leaves them unanswered."""

    url = "redis://localhost"

    def __init__(self, world: World, clock: Callable[[], float]) -> None:
        super().__init__(clock)
        self.world = world
        self.is_up, self.is_silent = True, False
        #: Shown the commands that have just run. If it returns true, their connection breaks.
        self.loses_reply: Callable[[list[Command]], bool] = lambda commands: False
        self.connections: dict[RedisConnection, None] = {}

    def stop(self) -> None:
        self.is_up = False
        for connection in list(self.connections):
            connection.reset()

    def start(self) -> None:
        self.is_up = True

    def pool(self, **options: object) -> Any:
        """Stands in for redis-py's pool, of which mcpfsm takes only the making of a connection."""
        return SimpleNamespace(connection_class=RedisConnection, connection_kwargs={"server": self})


class RedisConnection:
    """Stands in for `redis.asyncio.Connection`."""

    def __init__(self, server: RedisServer) -> None:
        self._server = server
        self.is_connected = False
        self._commands: list[Command] = []
        self._replies: deque[Any] = deque()
        #: The read that waits for an entry, if there is one.
        self._blocked: Command | None = None
        self._unblocked = asyncio.Event()

    def reset(self) -> None:
        self._server.connections.pop(self, None)
        self._unblocked.set()

    async def connect(self) -> None:
        if self._server.is_up:
            self._server.connections[self] = None
        await self._travel()
        self.is_connected = True

    async def disconnect(self, nowait: bool = False) -> None:
        self.reset()
        self.is_connected = False
        self._replies.clear()

    def pack_commands(self, commands: Iterable[Iterable[bytes | str | int]]) -> list[Command]:
        return [tuple(map(_encoded, command)) for command in commands]

    async def send_command(self, *command: bytes | str | int) -> None:
        self._commands = self.pack_commands([command])

    async def send_packed_command(self, commands: list[Command]) -> None:
        self._commands = commands

    async def read_response(self) -> Any:
        if not self._replies:
            await self._travel()
            replies = [await self._execute(command) for command in self._commands]
            if self._server.loses_reply(self._commands):
                self.reset()
            await self._travel()
            self._replies.extend(replies)
        return self._replies.popleft()

    async def _travel(self) -> None:
        await asyncio.sleep(self._server.world.delay() / 4)
        while self._server.is_silent:
            await asyncio.sleep(1)
        if self not in self._server.connections:
            raise exceptions.ConnectionError("Connection closed by server.")

    async def _execute(self, command: Command) -> Any:
        server = self._server
        reply = server.execute(*command)
        if command[0] != b"XREAD":
            for other in server.connections:
                if other._blocked and server.execute(*other._blocked):
                    other._unblocked.set()
        elif reply is None:
            self._blocked = command
            self._unblocked.clear()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(int(command[command.index(b"BLOCK") + 1]) / 1000):
                        await self._unblocked.wait()
            finally:
                self._blocked = None
            reply = server.execute(*command)
        return reply


@cache
def _compiled(script: bytes) -> Any:
    head = b"local KEYS, ARGV, call = ...; local redis = {call = call, pcall = call}; "
    return _LUA.compile(head + script)


def _encoded(value: bytes | str | float) -> bytes:
    if isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else b"%.17g" % value


def _to_lua(reply: Any) -> Any:
    if isinstance(reply, list):
        return _LUA.table(*map(_to_lua, reply))
    return False if reply is None else reply


def _from_lua(value: Any) -> Any:
    if lua_type(value) == "table":
        return [_from_lua(value[index + 1]) for index in range(len(value))]
    if value is None or value is False:
        return None
    return value if isinstance(value, bytes) else int(value)
