"""A refusal ends a subscription only if the server is known to be still in the client's era."""

import asyncio
import json

import httpx2
import pytest

from mcpfsm.aio import Client, RpcError
from tests.http.harness import LEGACY, MODERN, TOOLS_CHANGED, Tools, Web
from tests.simulator.support import simulated


def refuse_as_a_foreign_server(exchange):
    error = {"code": -32000, "message": "Bad Request: No valid session ID provided"}
    exchange._begin_reply(400, httpx2.Headers({"content-type": "application/json"}))
    exchange._write(json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode(), True)
    exchange.is_lost = True  # So that the gateway gives it to no worker.


def app_of(version):
    return lambda: Web(Tools(versions=[version])).app


@pytest.mark.parametrize("failed_checks", [0, 2])
@pytest.mark.parametrize(("old", "new"), [(MODERN, LEGACY), (LEGACY, MODERN)])
@simulated
async def test_a_subscription_outlasts_a_change_of_era(sim, old, new, failed_checks):
    def intercept(exchange):
        if exchange.subject == "subscriptions/listen" and new == LEGACY:
            refuse_as_a_foreign_server(exchange)
        is_check = exchange.subject in ("server/discover", "ping")
        return outages.pop() if is_check and outages else None

    site, heard, lost, outages = sim.site(), [], [], [503] * failed_checks
    first = await site.start(app_of(old))
    client = Client(site.url, on_notification=heard.append)
    async with client, client.subscription(on_lost=lost.append):
        await client.request("tools/list")  # By now a session has its stream.
        site.intercept = intercept
        await site.start(app_of(new))
        first.crash()
        await asyncio.sleep(100)
        assert (outages, lost, client.agreement.version) == ([], [], new)
    assert [each.method for each in heard] == [TOOLS_CHANGED]


@simulated
async def test_a_400_is_a_refusal_once_the_check_has_passed(sim):
    def intercept(exchange):
        if exchange.subject == "subscriptions/listen":
            refuse_as_a_foreign_server(exchange)

    site = sim.site()
    await site.start(app_of(MODERN))
    site.intercept = intercept
    async with Client(site.url) as client:
        with pytest.raises(RpcError, match="No valid session"):
            await client.subscription(wait=30).__aenter__()
    assert [each.subject for each in site.exchanges].count("subscriptions/listen") == 1
