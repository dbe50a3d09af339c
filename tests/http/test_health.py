"""What a load balancer's probes are told."""

import asyncio
import json
import sys
from http.client import HTTPConnection

import pytest

from tests.http.harness import call, in_modern_form, serving, settle, virtual
from tests.http.in_memory_redis import redis_in_memory
from tests.http.processes import free_port, python_worker, serve, until

PROXY = ("-m", "mcpfsm", "proxy", "--http", 0, "--", sys.executable, "-m", "mcpfsm", "serve")


def status_of(connection, path, verb="GET"):
    connection.request(verb, path, headers={"Host": "10.1.2.3:8000"})
    reply = connection.getresponse()
    reply.read()
    return reply.status


def statuses_of(worker, *paths):
    connection = HTTPConnection("127.0.0.1", worker.port, timeout=30)
    try:
        return [status_of(connection, path, verb) for verb in ("HEAD", "GET") for path in paths]
    finally:
        connection.close()


@pytest.mark.parametrize("command", ["serve", "proxy"])
def test_a_probe_is_answered_whatever_its_host(command):
    with serve() if command == "serve" else python_worker(*PROXY) as worker:
        assert statuses_of(worker, "/healthz", "/readyz", "/mcp", "/x") == [200, 200, 403, 404] * 2
        worker.process.terminate()
        worker.process.wait()


def test_a_worker_whose_redis_is_down_is_healthy_and_not_ready():
    with serve("--redis", f"redis://127.0.0.1:{free_port()}") as worker:
        assert statuses_of(worker, "/healthz", "/readyz") == [200, 503] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGTERM to drain on")
def test_a_worker_that_drains_is_not_ready():
    with serve() as worker:
        probe, busy = (HTTPConnection("127.0.0.1", worker.port, timeout=30) for _ in range(2))
        message, headers = in_modern_form(call("sleep", seconds=60))
        busy.request("POST", "/mcp", json.dumps(message), headers)
        assert status_of(probe, "/readyz") == 200
        worker.process.terminate()
        until(lambda: status_of(probe, "/readyz") == 503)
        busy.close()


@virtual
async def test_an_embedder_is_told_of_redis_and_of_the_drain():
    with redis_in_memory(asyncio.get_running_loop().time) as redis:
        async with serving(redis=redis.url) as web:
            told = [await web.app.is_ready()]
            for change in (redis.stop, redis.start):
                change()
                told.append(await web.app.is_ready())
            redis.is_silent = True
            impatient, patient = (asyncio.create_task(web.app.is_ready()) for _ in range(2))
            await settle()
            impatient.cancel()
            told.append(await patient)
            redis.is_silent = False
            told.append(await web.app.is_ready())
            await web.app.drain()
            assert [*told, await web.app.is_ready()] == [True, False, True, False, True, False]
