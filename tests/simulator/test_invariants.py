"""Each invariant can fail: a model-planted fault in the shipped code breaks it within few seeds."""

import asyncio
import re
import shlex
from itertools import count, islice

import pytest

from mcpfsm import Workflow
from mcpfsm.aio import Client, ConnectionClosed
from mcpfsm.aio.client import driver, requests
from mcpfsm.aio.client.stdio import StdioDriver
from mcpfsm.aio.client.subscriptions import Subscriptions
from mcpfsm.aio.server.base import BaseServer
from mcpfsm.cli import main as mcpfsm
from mcpfsm.core.backoff import Backoff
from mcpfsm.core.server import ServerDispatcher
from mcpfsm.verify.simulator.__main__ import main
from mcpfsm.verify.simulator.invariants import INVARIANTS
from mcpfsm.verify.simulator.plan import NEW, Plan, Tier
from mcpfsm.verify.simulator.runs import run_seed


def a_callback_raises(patch):
    patch(BaseServer, "announce", lambda *arguments, **options: 1 / 0)
    return lambda plan: True


def a_call_outlasts_its_connection(patch):
    request = Client.request

    async def wait_for_ever(*arguments, **options):
        try:
            return await request(*arguments, **options)
        except ConnectionClosed:
            await asyncio.Event().wait()

    patch(Client, "request", wait_for_ever)
    return lambda plan: "crash" in plan.faults


def a_call_whose_reply_broke_is_sent_again(patch):
    patch(requests, "READS", requests.READS | {"tools/call"})
    return lambda plan: on_http(plan, "cut", "lose_some") and NEW in plan.users.values()


def every_broken_reply_counts_as_not_sent(patch):
    patch(driver, "_add_refusal", lambda error, failure: setattr(error, "may_have_run", False))
    return lambda plan: on_http(plan, "cut", "lose_some")


def a_gap_is_not_reported(patch):
    patch(Subscriptions, "_report_changes", lambda *arguments: None)
    return lambda plan: on_http(plan, "crash", "cut", "silence") and plan.steps > 8


def an_announcement_loses_its_principal(patch):
    announce = BaseServer.announce
    patch(BaseServer, "announce", lambda *arguments, principal: announce(*arguments))
    return lambda plan: plan.server is Tier.HTTP and len(plan.users) > 1 and plan.steps > 12


def the_server_writes_everything_twice(patch):
    data_to_send = ServerDispatcher.data_to_send
    patch(ServerDispatcher, "data_to_send", lambda self: 2 * data_to_send(self))
    return lambda plan: plan.server is Tier.STDIO


def pauses_do_not_grow(patch):
    patch(Backoff, "next_pause", lambda *arguments: 0.1)
    return lambda plan: on_http(plan, "outage", "crash")


def closing_leaves_the_process(patch):
    patch(StdioDriver, "_stop_process", lambda self: None)
    return lambda plan: plan.server is Tier.STDIO


def an_edge_leaves_the_state_as_it_was(patch):
    patch(Workflow, "_enter", lambda *arguments: None)
    return lambda plan: plan.steps > 12


def on_http(plan, *faults):
    return plan.server is Tier.HTTP and len({*faults} & {*plan.faults}) > len(faults) // 2


#: Each plants its fault, and returns which plans are worth running.
PLANTED = {
    "no_stray_error": a_callback_raises,
    "one_outcome": a_call_outlasts_its_connection,
    "runs_once": a_call_whose_reply_broke_is_sent_again,
    "not_sent_is_true": every_broken_reply_counts_as_not_sent,
    "hears_last_change": a_gap_is_not_reported,
    "stays_private": an_announcement_loses_its_principal,
    "no_accusation": the_server_writes_everything_twice,
    "backs_off": pauses_do_not_grow,
    "nothing_left": closing_leaves_the_process,
    "follows_workflow": an_edge_leaves_the_state_as_it_was,
}


def first_seed_that_breaks(name, is_promising):
    plans = ((seed, Plan.of(seed)) for seed in count())
    seeds = (s for s, p in plans if not (p.proxy or p.has_redis) and is_promising(p))
    return next(seed for seed in islice(seeds, 100) if name in run_seed(seed).failures)


@pytest.mark.parametrize("name", [each.__name__ for each in INVARIANTS])
def test_a_planted_fault_breaks_it(name, monkeypatch):
    seed = first_seed_that_breaks(name, PLANTED[name](monkeypatch.setattr))
    monkeypatch.undo()
    assert name not in run_seed(seed).failures


def test_a_failure_gives_its_seed_and_a_trace_that_can_be_drawn(monkeypatch, tmp_path, capfd):
    is_promising = the_server_writes_everything_twice(monkeypatch.setattr)
    seed = first_seed_that_breaks("no_accusation", is_promising)
    assert main(["--seed", str(seed), "--traces", str(tmp_path)]) == 1
    told = capfd.readouterr().out
    assert f"Repeat it: python -m mcpfsm.verify.simulator --seed {seed}\n" in told
    assert mcpfsm(shlex.split(told.partition("Draw it:")[2])[1:]) == 0
    drawn = capfd.readouterr().out
    assert drawn.startswith("sequenceDiagram")
    assert re.search(r"charges a server with ([\w-]+)", told)[1] in drawn
