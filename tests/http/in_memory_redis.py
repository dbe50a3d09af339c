"""Two ways to put workers on the simulator's Redis, which runs the shipped Lua scripts."""

from collections import deque
from contextlib import contextmanager
from importlib.resources import files
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from mcpfsm.aio.http.redis import connection

EPOCH = 1_800_000_000


def _stand_in():
    return pytest.importorskip(
        "mcpfsm.verify.simulator.redis", reason="Redis in memory needs lupa", exc_type=ImportError
    )


@contextmanager
def redis_in_memory(clock):
    """What `HttpApp(redis=redis.url)` reaches meanwhile, with no delay."""
    redis = _stand_in().RedisServer(SimpleNamespace(delay=lambda: 0), lambda: EPOCH + clock())
    with patch.object(connection, "BlockingConnectionPool", redis.pool):
        yield redis


def snapshots_in(redis, name):
    prefix = f"mcpfsm:{name}:session:"
    keys = (key.decode() for key in redis.execute("KEYS", f"{prefix}*"))
    return {key.removeprefix(prefix): redis.execute("GET", key).decode() for key in keys}


class SteppedStore:
    """Carries bare workers' calls to `store.lua`, and its replies and notes back, step by step."""

    def __init__(self, workers, idle_timeout, clock):
        self.workers, self._idle_ms, self._numbers = workers, idle_timeout * 1000, count(1)
        self._redis = _stand_in().Redis(lambda: EPOCH + clock())
        script = files("mcpfsm.aio.http.redis").joinpath("store.lua").read_bytes()
        self._script = self._redis.execute("SCRIPT", "LOAD", script)
        #: For each worker, the calls that have not reached the store, and the replies on their way.
        self.calls, self.replies = ({name: deque() for name in workers} for _ in range(2))

    @property
    def snapshots(self):
        return snapshots_in(self._redis, "test")

    def run(self, name, action, *arguments):
        keys = [f"mcpfsm:test:{key}" for key in ("sessions", "announcements", "state")]
        head = (self._script, len(keys), *keys, "mcpfsm:test:", name, self._idle_ms, action)
        reply = self._redis.execute("EVALSHA", *head, *(a for a in arguments if a is not None))
        return reply.decode() if isinstance(reply, bytes) else reply

    def collect_calls(self):
        for name, worker in self.workers.items():
            self.calls[name] += worker.endpoint.store_calls()

    def move(self, name, what):
        """Take one step, if there is one to take. Each worker's come in order, as on a socket."""
        self.collect_calls()
        if what == "call" and self.calls[name]:
            made = self.calls[name].popleft()
            last = {"create": 10, "delete": next(self._numbers)}.get(made.operation)
            self.replies[name].append((made, self.run(name, made.operation, *made.arguments, last)))
        elif what == "reply" and self.replies[name]:
            made, result = self.replies[name].popleft()
            if made.operation == "send" and not result:
                made.fail("That worker is out of reach.")
            else:
                made.succeed(result)
        elif not (what == "note" and self._read_note(name)):
            return False
        self.workers[name].tick()
        return True

    def settle(self, moves=("call", "reply", "note")):
        while any([self.move(name, what) for name in self.workers for what in moves]):  # noqa: C419
            pass

    def renew(self):
        for name, worker in self.workers.items():
            for channel in worker.endpoint.channels():
                self.run(name, "renew", channel.key)

    def collect_expired(self, name):
        found = [x.decode() for x in self.run(name, "collect_expired", next(self._numbers), 100)]
        for key, snapshot in zip(found[::2], found[1::2], strict=True):
            self.workers[name].endpoint.on_expired(key, snapshot)
        self.workers[name].tick()

    def _read_note(self, name):
        inbox, endpoint = f"mcpfsm:test:inbox:{name}", self.workers[name].endpoint
        for entry_id, fields in self._redis.execute("XRANGE", inbox, "-", "+", "COUNT", 1):
            kind, key, data = fields[1::2]
            self.run(name, "acknowledge", entry_id, len(data))
            if kind == b"note":
                endpoint.on_note(key.decode(), data)
            else:
                endpoint.on_changed(key.decode())
            return True
        return False
