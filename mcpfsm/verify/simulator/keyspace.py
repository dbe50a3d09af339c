"""Redis's data, and those of its commands that mcpfsm uses, in the forms in which it uses them.

Each method with a name in capitals is the command of that name. It takes bytes, and returns what
redis-py would read in RESP2. Any other form raises, so that a script which grows cannot be run
wrongly. `tests/simulator/test_redis.py` holds all of this equal to a real Redis.
"""

from collections.abc import Callable
from typing import Any

_EntryId = tuple[int, int]


class _Stream(dict[_EntryId, list[bytes]]):
    #: Deleting an entry does not free its id.
    last_id: _EntryId = (0, 0)


class Keyspace:
    """`clock` gives the seconds since 1970."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._values: dict[bytes, Any] = {}
        self._expiries: dict[bytes, int] = {}
        #: In milliseconds. It stands still during a script.
        self._now = 0
        self.read_clock()

    def read_clock(self) -> None:
        self._now = int(self._clock() * 1000)
        for key in [key for key, expiry in self._expiries.items() if expiry <= self._now]:
            self.DEL(key)

    def call(self, name: bytes, *arguments: bytes) -> Any:
        reply = getattr(self, name.decode().upper())(*arguments)
        value = self._values.get(arguments[0]) if arguments else None
        if type(value) is dict and not value:  # An empty hash or set does not exist.
            self.DEL(arguments[0])
        return reply

    def TIME(self) -> list[bytes]:
        return [b"%d" % (self._now // 1000), b"%d" % (self._now % 1000 * 1000)]

    def INFO(self, section: bytes) -> bytes:
        return b"maxmemory:0\r\n"

    # Keys and strings.

    def KEYS(self, pattern: bytes) -> list[bytes]:
        return [key for key in self._values if key.startswith(pattern.removesuffix(b"*"))]

    def EXISTS(self, key: bytes) -> int:
        return int(key in self._values)

    def DEL(self, *keys: bytes) -> int:
        for key in keys:
            self._expiries.pop(key, None)
        return sum(self._values.pop(key, None) is not None for key in keys)

    def PEXPIRE(self, key: bytes, milliseconds: bytes) -> int:
        if int(milliseconds) <= 0:
            return self.DEL(key)
        if key in self._values:
            self._expiries[key] = self._now + int(milliseconds)
        return self.EXISTS(key)

    def PTTL(self, key: bytes) -> int:
        return self._expiries[key] - self._now if key in self._expiries else self.EXISTS(key) - 2

    def GET(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def SET(self, key: bytes, value: bytes, *options: bytes) -> bytes | None:
        if not self.DEL(key) and options == (b"XX",):
            return None
        self._values[key] = value
        if options and options != (b"XX",):
            self.PEXPIRE(key, *_after([b"PX"], options))
        return b"OK"

    # Hashes.

    def HGET(self, key: bytes, name: bytes) -> Any:
        return self._values.get(key, {}).get(name)

    def HMGET(self, key: bytes, *names: bytes) -> list[bytes | None]:
        return [self.HGET(key, name) for name in names]

    def HSET(self, key: bytes, *pairs: Any) -> int:
        fields = self._values.setdefault(key, {})
        before = len(fields)
        fields.update(zip(pairs[::2], pairs[1::2], strict=True))
        return len(fields) - before

    def HSETNX(self, key: bytes, name: bytes, value: bytes) -> int:
        return self.HSET(key, name, value) if self.HGET(key, name) is None else 0

    def HINCRBY(self, key: bytes, name: bytes, step: bytes) -> int:
        total = int(self.HGET(key, name) or 0) + int(step)
        self.HSET(key, name, b"%d" % total)
        return total

    def HDEL(self, key: bytes, *names: bytes) -> int:
        return sum(self._values.get(key, {}).pop(name, None) is not None for name in names)

    # Sorted sets, as hashes from member to score.

    def ZADD(self, key: bytes, score: bytes, member: bytes) -> int:
        return self.HSET(key, member, b"%.17g" % float(score))

    ZSCORE, ZREM = HGET, HDEL

    def ZRANGEBYSCORE(self, key: bytes, low: bytes, high: bytes, *options: bytes) -> list[bytes]:
        scored = sorted((float(score), each) for each, score in self._values.get(key, {}).items())
        members = [each for score, each in scored if float(low) <= score <= float(high)]
        start, count = map(int, _after([b"LIMIT"], options)) if options else (0, len(members))
        return members[start : start + count]

    def ZRANGE(self, key: bytes, first: bytes, last: bytes) -> list[bytes]:
        return _between(self.ZRANGEBYSCORE(key, b"-inf", b"+inf"), first, last)

    def ZCOUNT(self, key: bytes, low: bytes, high: bytes) -> int:
        return len(self.ZRANGEBYSCORE(key, low, high))

    def ZREMRANGEBYSCORE(self, key: bytes, low: bytes, high: bytes) -> int:
        return self.HDEL(key, *self.ZRANGEBYSCORE(key, low, high))

    # Lists.

    def RPUSH(self, key: bytes, *values: bytes) -> int:
        self._values.setdefault(key, []).extend(values)
        return len(self._values[key])

    def LRANGE(self, key: bytes, first: bytes, last: bytes) -> list[bytes]:
        return _between(self._values.get(key, []), first, last)

    # Streams.

    def XADD(self, key: bytes, *arguments: bytes) -> bytes:
        stream = self._values.setdefault(key, _Stream())
        stream.last_id = max((self._now, 0), (stream.last_id[0], stream.last_id[1] + 1))
        stream[stream.last_id] = list(_after([b"*"], arguments))
        return b"%d-%d" % stream.last_id

    def XDEL(self, key: bytes, entry_id: bytes) -> int:
        return int(self._values.get(key, {}).pop(_entry_id(entry_id), None) is not None)

    def XLEN(self, key: bytes) -> int:
        return len(self._values.get(key, ()))

    def XRANGE(self, key: bytes, *options: bytes) -> list[Any]:
        [count] = _after([b"-", b"+", b"COUNT"], options)
        return self._entries(key, b"0")[: int(count)]

    def XREAD(self, *options: bytes) -> list[Any] | None:
        """It never blocks: that is for whoever has a loop."""
        count, *options_left = _after([b"COUNT"], options)
        wanted = _after([b"STREAMS"], tuple(options_left[2:]))
        keys, positions = wanted[: len(wanted) // 2], wanted[len(wanted) // 2 :]
        found = map(self._entries, keys, positions)
        pairs = zip(keys, found, strict=True)
        return [[key, entries[: int(count)]] for key, entries in pairs if entries] or None

    def _entries(self, key: bytes, after: bytes) -> list[Any]:
        entries, position = self._values.get(key, {}).items(), _entry_id(after)
        return [[b"%d-%d" % each, fields] for each, fields in entries if each > position]


def _after(expected: list[bytes], arguments: tuple[bytes, ...]) -> tuple[bytes, ...]:
    if list(arguments[: len(expected)]) != expected:
        raise NotImplementedError(f"The stand-in for Redis expects {expected}, not {arguments}.")
    return arguments[len(expected) :]


def _between(values: list[bytes], first: bytes, last: bytes) -> list[bytes]:
    return values[int(first) : int(last) + 1 or None]


def _entry_id(text: bytes) -> _EntryId:
    milliseconds, _, count = text.partition(b"-")
    return int(milliseconds), int(count or 0)
