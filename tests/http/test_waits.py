"""What can happen to a request, or to its session, while the request waits."""

import asyncio

import pytest

from tests.http.bare import Worker
from tests.http.harness import (
    INITIALIZED,
    Tools,
    call,
    cancel,
    in_modern_form,
    initialize,
    serving,
    settle,
    virtual,
)
from tests.http.in_memory_redis import redis_in_memory, snapshots_in


@pytest.mark.parametrize(("event", "status"), [("DELETE", 404), ("drain", 503)])
def test_a_request_that_waited_for_initialized_is_refused_if_its_session_is_over(event, status):
    worker = Worker()
    session = {"mcp-session-id": worker.send("POST", initialize()).headers["mcp-session-id"]}
    early = worker.send("POST", call("echo"), session)
    assert early.status is None
    if event == "DELETE":
        worker.send("DELETE", headers=session)
    else:
        worker.endpoint.shutdown()
    worker.wait(5)
    assert (early.status, worker.calls) == (status, [])


def test_a_disconnect_finishes_the_exchange_and_wakes_its_host():
    worker, wakes = Worker(), []
    exchange = worker.send("POST", *in_modern_form(call("echo"))).exchange
    exchange.on_output = lambda: wakes.append((exchange.dropped, exchange.finished))
    worker.endpoint.disconnect(exchange)
    assert wakes == [(True, True)]


@virtual
async def test_a_cancel_reaches_another_worker_whatever_the_requests_id_looks_like():
    with redis_in_memory(asyncio.get_running_loop().time) as redis:
        async with serving(redis=redis.url) as a, serving(redis=redis.url) as b:
            session = await a.open()
            a.post(call("hold", "4f1c-9a", tag="held"), session)
            await asyncio.sleep(1)
            assert (await b.post(cancel("4f1c-9a"), session)).status == 202
            await settle()
            assert a.tools.cancelled == {"held"}


@virtual
async def test_what_a_hook_wrote_in_an_outage_is_stored_after_it():
    tools = Tools()

    @tools.server.on_ready
    async def note(session):
        redis.stop()
        session.data["roots"] = "changed"

    with redis_in_memory(asyncio.get_running_loop().time) as redis:
        async with serving(tools, redis=redis.url) as web:
            session = await web.open(confirm=False)
            assert (await web.post(INITIALIZED, session)).status == 503
            await asyncio.sleep(10)
            redis.start()
            await asyncio.sleep(2)
            assert '"roots":"changed"' in str(*snapshots_in(redis, "test").values())


@virtual
async def test_a_kept_list_that_explains_a_calls_headers_is_not_listed_again():
    tools, listed = Tools(), []

    @tools.server.middleware
    async def count(call, proceed):
        listed.append(call.method)
        return await proceed(call)

    async with serving(tools) as web:
        reply = await web.modern(call("routed", region="eu"), {"mcp-param-region": "eu"})
    assert (reply.result["structuredContent"], listed) == ({"region": "eu"}, ["tools/call"])
