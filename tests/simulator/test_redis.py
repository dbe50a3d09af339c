"""The stand-in and a real Redis are given the same random actions, and have to answer alike.

A real Redis keeps real time. So each script gets a preface that shows it the test's clock, and when
that clock jumps, the test takes the jump off every key's time to live. All times are whole minutes,
and the moments that really pass are rounded away.
"""

import asyncio
import math
import re
from collections import defaultdict
from contextlib import ExitStack
from importlib.resources import files
from random import Random

import pytest
import redis

from mcpfsm.aio import Client, Server, TaskOptions
from mcpfsm.aio.http import HttpApp
from mcpfsm.aio.http.redis import RedisStore
from mcpfsm.aio.http.redis.tasks import RedisTaskStore
from tests.http import redis_server
from tests.simulator.support import needs_lupa, simulated

pytestmark = needs_lupa

MINUTE, IDLE, URL = 60_000, 300, "redis://localhost"
PREFACE = b"""
local test_time, real = table.remove(ARGV), redis
local redis = {pcall = real.pcall}
function redis.call(name, ...)
    if name == 'TIME' then return {test_time, '0'} end
    local arguments = {...}
    if name == 'XADD' then arguments[2] = test_time .. '000-*' end
    local reply = real.call(name, unpack(arguments))
    return name == 'PTTL' and reply > 0 and math.ceil(reply / 60000) * 60000 or reply
end
"""
FLAG, TEXTS = [0, 1], ["x", "y", "z" * 200]
#: What each parameter of the scripts' actions may be, by its name there.
CHOICES = {
    "key": ["a", "b", "c"],
    "snapshot": TEXTS,
    "note": TEXTS,
    "batch": TEXTS,
    "capacity": [2, 3],
    "number": [1, 2, 3],
    "count": [1, 100],
    "id": ["s", "t", "u", "v"],
    "text": TEXTS,
    "name": ["first", "second"],
    "ttl_ms": [2 * MINUTE, 10 * MINUTE],
    "pool": ["named", "anonymous"],
    "owner": ["", "ada", "bob"],
    "most": [3],
    "most_per_owner": [2],
    "params_bytes": [0, 10],
    "keeps_lease": FLAG,
    "is_remembered": FLAG,
    "is_spare": FLAG,
    "is_leased": FLAG,
    "takes_lease": FLAG,
    "replaces": ["", "", "", "s"],
    "watched": ["s t u v"],
    "renewed": ["", "s t"],
}


class Script:
    def __init__(self, name, heads, **choices):
        source = files("mcpfsm.aio.http.redis").joinpath(name).read_text()
        self.source = source.replace("* 1024 * 1024", "* 8").encode()  # So that streams fill up.
        found = re.findall(r"^function actions\.(\w+)\((.*?)\)", source, re.M)
        self.actions = {action: re.findall(r"\w+", names) for action, names in found}
        #: What each worker's calls begin with.
        self.heads, self.choices = heads, CHOICES | choices


class Pair:
    def __init__(self, connection):
        from mcpfsm.verify.simulator.redis import Redis

        self.now, self.connection = 1_800_000_000, connection
        self.stand_in = Redis(lambda: self.now)
        self.ask_real("FLUSHALL")

    def ask_real(self, *command):
        self.connection.send_command(*command)
        return self.connection.read_response()

    def ask(self, *command):
        reply = self.stand_in.execute(*command)
        assert reply == self.ask_real(*command), command
        return reply

    def run(self, script, *arguments):
        digest = self.stand_in.execute("SCRIPT", "LOAD", script.source)
        reply = self.stand_in.execute("EVALSHA", digest, *arguments)
        assert reply == self.ask_real("EVAL", PREFACE + script.source, *arguments, self.now)
        return reply

    def wait(self, minutes):
        keys = sorted(self.ask_real("KEYS", "*"))
        assert sorted(self.stand_in.execute("KEYS", "*")) == keys
        for key in keys:
            left = self.ask_real("PTTL", key)
            left = math.ceil(left / MINUTE) * MINUTE if left > 0 else left
            assert self.stand_in.execute("PTTL", key) == left, key
            if left > 0:
                self.ask_real("PEXPIRE", key, left - minutes * MINUTE)
        self.now += minutes * 60


def act_at_random(pair, script, workers, random):
    """Returns the action, and whether its reply was true."""
    action, worker = random.choice(list(script.actions)), random.randrange(len(workers))
    choices = script.choices | {"addressee": [None, "nobody", *workers]}
    arguments = [random.choice(choices[name]) for name in script.actions[action]]
    if action == "acknowledge":
        streams = [f"mcpfsm:test:inbox:{workers[worker]}", "mcpfsm:test:announcements"]
        read = dict(pair.ask("XREAD", "COUNT", 2, "BLOCK", 1, "STREAMS", *streams, 0, 0) or ())
        for entry_id, fields in read.get(streams[0].encode(), ()):
            arguments += [entry_id, len(fields[-1])]
    arguments = [each for each in arguments if each is not None]
    return action, bool(pair.run(script, *script.heads[worker], action, *arguments))


@pytest.mark.slow
@redis_server.needs_redis
def test_the_stand_in_answers_as_redis_does(tmp_path):
    stores = [RedisStore(URL, "test", IDLE, 3) for _ in range(3)]
    options = TaskOptions(lease=120, max_tasks=3, max_tasks_per_principal=2)
    tasks = [RedisTaskStore(URL, "test", options)._redis._script_arguments] * len(stores)
    heads = [store._commands._script_arguments for store in stores]
    heads, tasks = ([h if isinstance(h[0], int) else (1, *h) for h in x] for x in (heads, tasks))
    scripts = [
        Script("store.lua", heads, expected=TEXTS),
        Script("tasks.lua", tasks, expected=[1, 2]),
    ]
    workers, seen = [store.worker for store in stores], defaultdict(set)
    with ExitStack() as stack:
        port = redis_server.Redis(tmp_path, stack).port
        connection = redis.Connection(host="127.0.0.1", port=port, protocol=2)
        stack.callback(connection.disconnect)
        for seed in range(40):
            pair, random, script = Pair(connection), Random(seed), scripts[seed % 2]
            for _ in range(200):
                if random.random() < 0.1:
                    pair.wait(random.choice([1, 1, 1, 2, 5, 61]))
                action, is_true = act_at_random(pair, script, workers, random)
                seen[seed % 2, action].add(is_true)
    for number in (0, 1):
        for action in ("create", "load", "swap", *["send", "delete"] * (number == 0)):
            assert seen[number, action] == {True, False}, action


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
@simulated
async def test_two_workers_share_sessions_tasks_and_announcements_on_it(sim, version):
    def build():
        server = Server("shop", "1", list_changed=["tools"])

        @server.handler("tools/list")
        async def list_tools(call):
            return {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}

        @server.handler("tools/call", as_task="required")
        async def work(call):
            await asyncio.sleep(3)
            server.announce("notifications/tools/list_changed")
            return {"content": []}

        return HttpApp(server, redis=sim.redis.url)

    site, heard = sim.site(), []
    workers = [await site.start(build) for _ in range(2)]
    client = Client(site.url, versions=[version], on_notification=heard.append)
    async with client, client.subscription():
        for _ in range(6):
            await client.request("tools/call", {"name": "work"})
    assert [each.method for each in heard].count("notifications/tools/list_changed") == 6
    assert {each.worker for each in site.exchanges} == set(workers)
