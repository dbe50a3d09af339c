"""What two workers on one Redis wait for, on virtual time."""

import asyncio
from contextlib import asynccontextmanager

from tests.http.harness import INITIALIZED, call, initialize, request, serving, virtual
from tests.http.in_memory_redis import redis_in_memory


@asynccontextmanager
async def two_workers(**options):
    with redis_in_memory(asyncio.get_running_loop().time) as redis:
        options["redis"] = redis.url
        async with serving(**options) as a, serving(**options) as b:
            yield a, b


@virtual
async def test_initialized_reaches_the_request_that_waits_on_another_worker():
    async with two_workers() as (a, b):
        session = await a.open(confirm=False)
        early = a.post(request("tools/list"), session)
        await asyncio.sleep(0.1)
        assert early.status is None
        await b.post(INITIALIZED, session)
        assert (await early).result["tools"]


@virtual
async def test_the_cap_is_common_and_only_idle_sessions_expire():
    async with two_workers(idle_timeout=5, max_sessions=2) as (a, b):
        busy = await a.open()
        a.post(call("hold", tag=1), busy)
        idle = await b.open()
        assert (await a.post(initialize())).status == 503
        while (await b.post(initialize())).status == 503:
            await asyncio.sleep(1)
        assert [(await b.post(request("ping"), each)).status for each in (busy, idle)] == [200, 404]
        a.tools.gates[1].set()
