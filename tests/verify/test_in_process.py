"""Servers and dispatcher loops in this process, and machines of the user's own."""

import asyncio
import itertools
import math

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from mcpfsm import Method, Request, ServerConfig, ServerDispatcher
from mcpfsm.aio import Server
from mcpfsm.verify import ClientMachine, VerifyError, replay, strategies, verify
from tests.verify.targets import client_messages

CONFIG = ServerConfig("loop", "1", {"tools": {}, "prompts": {}}, methods=[Method("acme/add")])


def serve(dispatcher, request):
    if request.method in ("tools/list", "prompts/list"):
        dispatcher.respond(request, {request.method.partition("/")[0]: []})
    else:
        dispatcher.fail(request, -32602, "No such thing.")


def loop(handle=serve):
    def connect():
        dispatcher = ServerDispatcher(CONFIG)

        def feed(data):
            for event in dispatcher.receive(data) if data else dispatcher.receive_eof():
                if isinstance(event, Request):
                    handle(dispatcher, event)
            return dispatcher.data_to_send()

        return feed

    return connect


def search(target, orderings=12, seed=1, **options):
    return verify(target, budget=math.inf, orderings=orderings, seed=seed, **options)


def test_a_sound_loop_passes_and_has_no_tool_called():
    methods = set()
    report = search(loop(lambda d, request: (methods.add(request.method), serve(d, request))), 30)
    report.check("advice")
    assert "tools/list" in methods
    assert "tools/call" not in methods
    assert "slow call" in report.not_judged["cancel-stop"]
    assert not report.not_judged.keys() & set(report.judged)


def test_a_seed_repeats_a_run():
    def heard(seed):
        log = []
        search(loop(lambda d, r: (log.append((r.id, r.method)), serve(d, r))), 6, seed)
        return log

    assert heard(1) == heard(1) != heard(2)


def test_two_crashes_and_a_hang_are_three_findings():
    def handle(dispatcher, request):
        if request.method == "prompts/get":
            raise KeyError("prompt")
        if request.method == "tools/list" and request.params.get("cursor"):
            raise ValueError("cursor")
        if request.method != "prompts/list":
            serve(dispatcher, request)

    report = search(loop(handle), 40)
    assert sorted(f.rule for f in report.findings if f.level == "must") == ["crash"] * 2 + ["hang"]
    assert max(map(client_messages, report.findings)) <= 3
    with pytest.raises(AssertionError, match="KeyError: 'prompt'"):
        report.check()
    assert search(loop(handle), 6, ignore=["crash", "hang", "batch-receive"]).findings == []


def test_a_fault_that_does_not_repeat_is_intermittent():
    count = itertools.count()

    def handle(dispatcher, request):
        if next(count) == 20:
            raise RuntimeError("once")
        serve(dispatcher, request)

    [finding] = search(loop(handle)).findings
    assert (finding.rule, finding.intermittent) == ("crash", True)


def test_one_lost_answer_may_be_a_stall_and_is_only_advice():
    count = itertools.count()
    [finding] = search(loop(lambda d, r: next(count) == 1 or serve(d, r))).findings
    assert (finding.rule, finding.level, finding.intermittent) == ("hang", "advice", True)


def test_slow_replies_are_no_fault():
    server, count = Server("moody", "1"), itertools.count()

    @server.handler("tools/list")
    async def list_tools(call):
        await asyncio.sleep(0.6 if next(count) in (3, 12) else 0)
        return {"tools": []}

    @server.handler("tools/call")
    async def call_tool(call):
        raise AssertionError("No tool was named.")

    assert search(server, timeout=60).findings == []
    assert next(count) > 12


def test_it_can_be_called_from_a_running_loop():
    async def main():
        return search(Server("empty", "1"), 2)

    assert asyncio.run(main()).server == "empty 1"


def counter():
    total = 0

    def handle(dispatcher, request):
        nonlocal total
        if request.method == "acme/add":
            total += request.params["amount"]
            dispatcher.respond(request, {"total": total % 100})
        else:
            serve(dispatcher, request)

    return loop(handle)()


class Adding(ClientMachine):
    expected = reported = 0

    @rule(amount=st.integers(0, 99), manner=strategies.manners)
    def add(self, amount, manner):
        if response := self.request("acme/add", {"amount": amount}, manner):
            self.expected += amount
            self.reported = response["result"]["total"]

    @invariant()
    def totals_agree(self):
        assert self.reported == self.expected, "The total is wrong."


def test_a_failed_invariant_is_a_finding():
    [finding] = search(counter, 20, machine=Adding).findings
    assert (finding.rule, finding.message) == ("totals_agree", "The total is wrong.")
    assert not finding.intermittent
    assert "acme/add" in str(finding)


def test_a_mistake_in_the_users_machine_is_raised():
    class Broken(ClientMachine):
        @invariant()
        def oops(self):
            raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        search(loop(), machine=Broken)


def test_a_replay_calls_only_what_its_trace_calls():
    called = []

    def handle(dispatcher, request):
        if request.method != "tools/call":
            serve(dispatcher, request)
            return
        called.append(request.params["name"])
        dispatcher.respond(request, {"content": []} if request.params["name"] == "good" else {})

    [finding] = search(loop(handle), 0, calls={"good": {}, "bad": {}}).findings
    called.clear()
    assert [f.rule for f in replay(loop(handle), finding.trace).findings] == ["result-matches"]
    assert called == ["bad"]


@pytest.mark.parametrize(
    ("target", "options", "error"),
    [
        ([], {}, TypeError),
        ("node server.js", {}, VerifyError),
        (loop(), {"calls": ["echo"]}, TypeError),
        (loop(), {"calls": {"typo": {}}}, VerifyError),
        (loop(), {"jobs": 2}, ValueError),
        (loop(), {"timeout": 0}, ValueError),
        (loop(), {"headers": {"a": "b"}}, ValueError),
    ],
)
def test_bad_arguments(target, options, error):
    with pytest.raises(error):
        search(target, **options)


def test_a_server_that_takes_each_write_for_a_message_hangs():
    def connect():
        dispatcher = ServerDispatcher(ServerConfig("chunky", "1"))

        def feed(data):
            if data:
                dispatcher.receive(data.replace(b"\n", b" ") + b"\n")
            return dispatcher.data_to_send()

        return feed

    findings = verify(connect, orderings=0, seed=1).findings
    assert ("hang", "must") in {(finding.rule, finding.level) for finding in findings}
