"""Announcements for a client on a byte stream that has stopped reading."""

import asyncio
import tracemalloc

from mcpfsm.aio import Server
from mcpfsm.aio.server import stream
from tests.aio.support import both_eras, run, until
from tests.wire import INITIALIZED, R5, initialize, lines, modern, parsed, request

UPDATED = "notifications/resources/updated"


async def stalled(version):
    """A server whose client has subscribed to `notes://mine` and then stopped reading."""
    server, written = Server("s", "1", capabilities={"resources": {}}, subscribe=True), []
    driver = stream.StreamDriver(server, written.append)
    serving = asyncio.create_task(driver.serve())
    if version == R5:
        wanted = {"resourceSubscriptions": ["notes://mine"]}
        driver.receive_bytes(lines(modern(1, "subscriptions/listen", notifications=wanted)))
    else:
        subscribe = request(1, "resources/subscribe", uri="notes://mine")
        driver.receive_bytes(lines(initialize(), INITIALIZED, subscribe))
    await asyncio.sleep(0)
    await asyncio.gather(*driver.tasks.values())
    await asyncio.sleep(0)
    written.clear()
    driver.set_room(False)
    return server, driver, written, serving


@both_eras
@run
async def test_what_nobody_subscribed_to_is_not_kept(version):
    server, driver, written, _ = await stalled(version)
    tracemalloc.start()
    for number in range(3000):
        server.announce(UPDATED, {"uri": f"notes://theirs/{number}"})
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    driver.set_room(True)
    assert written == []
    assert kept < 100_000


@both_eras
@run
async def test_repeats_are_merged_and_the_last_change_is_heard(version):
    server, driver, written, _ = await stalled(version)
    uris = ["notes://mine/1", "notes://mine/2"]
    for uri in uris * 500:
        server.announce(UPDATED, {"uri": uri})
    assert written == []
    driver.set_room(True)
    await until(lambda: len(parsed(b"".join(written))) >= len(uris))
    assert [message["params"]["uri"] for message in parsed(b"".join(written))] == uris


@both_eras
@run
async def test_past_the_bound_the_connection_ends(version, monkeypatch):
    monkeypatch.setattr(stream, "HELD_BYTES", 10_000)
    server, driver, _, serving = await stalled(version)
    for number in range(100):
        server.announce(UPDATED, {"uri": f"notes://mine/{number}"})
    await serving
    assert driver.closed.result() == "the client stopped reading"
