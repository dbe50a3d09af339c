"""Servers and dispatcher loops in this process, and machines of the user's own."""

import asyncio
import contextlib
import itertools
import json
import math
from collections import Counter

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, invariant, rule

from mcpfsm import LocalProtocolError, Method, Ready, Request, ServerConfig, ServerDispatcher
from mcpfsm.aio import Server
from mcpfsm.verify import ClientMachine, VerifyError, replay, strategies, verify
from tests.verify.targets import above_advice, agreed_by_check, client_messages

pytestmark = pytest.mark.usefixtures("virtual_time")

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


def search(target, orderings=6, seed=1, fixed_pass=False, **options):
    options |= {"orderings": orderings, "seed": seed, "fixed_pass": fixed_pass}
    return agreed_by_check(verify(target, budget=math.inf, **options))


def test_a_sound_loop_passes_and_has_no_tool_called():
    methods = set()
    report = search(
        loop(lambda d, request: (methods.add(request.method), serve(d, request))),
        2,
        fixed_pass=True,
    )
    report.check("advice")
    assert "tools/list" in methods
    assert "tools/call" not in methods
    assert "slow call" in report.not_judged["cancel-stop"]
    assert not report.not_judged.keys() & set(report.judged)


def test_a_seed_repeats_a_run():
    def heard(seed):
        log = []
        search(
            loop(lambda d, r: (log.append((r.id, r.method)), serve(d, r))),
            2,
            seed,
            fixed_pass=False,
        )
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

    report = search(loop(handle), 8)
    assert sorted(f.rule for f in report.findings if f.level == "must") == ["crash"] * 2 + ["hang"]
    assert max(map(client_messages, report.findings)) <= 3
    with pytest.raises(AssertionError, match="KeyError: 'prompt'"):
        report.check()
    assert search(loop(handle), 2, ignore=["crash", "hang", "batch-receive"]).findings == []


def test_a_fault_that_does_not_repeat_is_intermittent():
    count = itertools.count()

    def handle(dispatcher, request):
        if next(count) == 4:
            raise RuntimeError("once")
        serve(dispatcher, request)

    [finding] = search(loop(handle), 2).findings
    assert (finding.rule, finding.intermittent) == ("crash", True)


def test_one_lost_answer_may_be_a_stall_and_is_only_advice():
    count = itertools.count()
    [finding] = search(loop(lambda d, r: next(count) == 1 or serve(d, r)), 1).findings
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
    [finding] = search(counter, 8, machine=Adding).findings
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


@pytest.mark.usefixtures("no_load")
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


def test_a_fault_has_one_fingerprint_whatever_the_seed():
    def handle(dispatcher, request):
        if request.method == "prompts/get":
            raise KeyError(request.id)
        serve(dispatcher, request)

    reports = [search(loop(handle), 4, seed) for seed in (1, 2, 3)]
    assert len({tuple(f.fingerprint for f in report.findings) for report in reports}) == 1
    assert "DIED" in reports[0].diagram()


def test_a_race_has_a_hit_rate_and_a_replay_repeats_enough_to_show_it():
    def racing():
        count = itertools.count()

        def handle(dispatcher, request):
            if request.method == "prompts/list" and next(count) % 3 == 2:
                raise RuntimeError("lost the race")
            serve(dispatcher, request)

        return loop(handle)

    [finding] = search(racing(), 3).findings
    assert finding.intermittent
    assert 0 < finding.hits < finding.replays
    assert finding.trace[finding.step]["message"]["method"] == "prompts/list"
    assert [f.fingerprint for f in replay(racing(), finding.trace).findings] == [
        finding.fingerprint
    ]


def test_another_fault_does_not_end_the_replays_of_a_race():
    def server(crashes):
        def handle(dispatcher, request):
            if request.method == "prompts/list" and next(crashes):
                raise RuntimeError("lost the race")
            serve(dispatcher, request)

        return loop(handle)

    [finding] = search(server(itertools.repeat(True)), 0).findings
    racing = server(itertools.cycle([False] * 4 + [True]))

    def connect_and_print():
        feed, banner = racing(), [b"Starting\n"]
        return lambda data: (banner.pop() if banner else b"") + feed(data)

    report = replay(connect_and_print, finding.trace, repeat=10)
    found = {each.rule for first in report.findings for each in (first, *first.related)}
    assert found == {"stdio-lines", "crash"}


def test_a_server_that_wears_out_is_one_finding():
    def connect():
        count = itertools.count()
        return loop(lambda d, request: 1 / (60 - next(count)) and serve(d, request))()

    [finding] = search(connect, 0, fixed_pass=True).findings
    assert (finding.rule, finding.level) == ("crash", "must")
    assert client_messages(finding) > 60


def test_the_budget_ends_a_survey_that_does_not_fit(virtual_time):
    def connect():
        virtual_time.clock.now += 4  # It takes this long to start.
        return loop()()

    report = verify(connect, budget=10)
    assert report.seconds <= 12.5
    assert "during the fixed pass" in report.cut_short
    assert "speaks at least" in report.summary()
    assert "time" in report.not_judged["batch-receive"]


def test_a_known_crash_does_not_hide_a_new_one(tmp_path):
    def crashing(*methods):
        def handle(dispatcher, request):
            if request.method in methods:
                raise {"tools/list": KeyError, "prompts/list": ValueError}[request.method]("no")
            serve(dispatcher, request)

        return loop(handle)

    baseline = tmp_path / "report.json"
    baseline.write_text(json.dumps(search(crashing("tools/list"), 0).to_json()))
    report = search(crashing("tools/list", "prompts/list"), 0, baseline=baseline)
    assert ["ValueError: no" in each.stderr for each in (*report.findings, *report.known)] == [
        True,
        False,
    ]


def framed(data):
    return b"Content-Length: 2\r\n\r\n{}"


def refusing(data):
    error = {"code": -32603, "message": "No API key"}
    ids = [json.loads(line).get("id") for line in data.splitlines()]
    return b"".join(
        b"%s\n" % json.dumps({"jsonrpc": "2.0", "id": i, "error": error}).encode() for i in ids
    )


@pytest.mark.parametrize(
    ("feed", "diagnosis"),
    [
        (framed, "frames its messages with Content-Length"),
        (refusing, 'refused initialize with -32603: "No API key"'),
        (lambda data: refusing(data).strip(), "no newline"),
        (lambda data: b'{"jsonrpc":"2.0","id":99,"result":{}}\n', r"\[response-id\]"),
    ],
)
def test_an_unusable_server_is_diagnosed(feed, diagnosis):
    with pytest.raises(VerifyError, match=diagnosis):
        search(lambda: feed)


@pytest.mark.usefixtures("no_load")
def test_a_server_that_blocks_on_its_own_question():
    def connect():
        dispatcher, held = ServerDispatcher(ServerConfig("blocking", "1")), []

        def feed(data):
            if held and b'"result"' not in data:
                held.append(data)
                return b""
            backlog, held[:] = b"".join(held), []
            for event in dispatcher.receive(data + backlog):
                if isinstance(event, Ready) and "roots" in event.agreement.client_capabilities:
                    dispatcher.request("roots/list")
                    held.append(b"")
            return dispatcher.data_to_send()

        return feed

    [finding] = above_advice(search(connect, 0, fixed_pass=True))
    assert (finding.rule, finding.level) == ("hang", "must")


def test_hypothesis_still_takes_our_choice_of_rules():
    """Its own switches rules off at random, and so would leave some connection with few."""
    kinds = []

    class Counting(ClientMachine):
        def teardown(self):
            super().teardown()
            if self._connection and len(self._connection.moves) > 50:
                kinds.append(len(set(self._connection.moves)))

    search(loop(), 8, machine=Counting)
    assert min(kinds) >= 10


def test_a_rule_of_the_users_can_take_from_a_bundle():
    taken = []

    class Bundling(ClientMachine):
        numbers = Bundle("numbers")

        @rule(target=numbers)
        def make(self):
            return 7

        @rule(number=numbers)
        def take(self, number):
            taken.append(number)

    search(loop(), 2, machine=Bundling)
    assert set(taken) == {7}


def changing(has_changed):
    """A handshake server whose one tool notifies if `has_changed(earlier calls, unsubscribes)`."""
    capabilities = {"tools": {"listChanged": True}, "resources": {"subscribe": True}}
    results = {
        "tools/list": {"tools": [{"name": "touch", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": []},
        **{f"resources/{verb}": {} for verb in ("subscribe", "unsubscribe")},
    }

    def connect():
        dispatcher, seen = ServerDispatcher(ServerConfig("changing", "1", capabilities)), Counter()

        def feed(data):
            for event in dispatcher.receive(data) if data else dispatcher.receive_eof():
                if not isinstance(event, Request):
                    continue
                counts = seen["tools/call"], seen["resources/unsubscribe"]
                if event.method == "tools/call" and has_changed(*counts):
                    with contextlib.suppress(
                        LocalProtocolError
                    ):  # In 2026-07-28 nobody may listen.
                        dispatcher.notify("notifications/tools/list_changed")
                seen[event.method] += 1
                if event.method in results:
                    dispatcher.respond(event, results[event.method])
                else:
                    dispatcher.fail(event, -32602, "No such thing.")
            return dispatcher.data_to_send()

        return feed

    return connect


def accusations(has_changed):
    report = search(changing(has_changed), 0, fixed_pass=True, calls={"touch": {}})
    assert "change-notified" in report.judged
    return [(each.rule, each.level) for each in above_advice(report)]


@pytest.mark.usefixtures("no_load")
def test_a_notification_that_an_unsubscribe_stops():
    assert accusations(lambda calls, unsubscribes: not unsubscribes) == [
        ("change-notified", "should")
    ]


@pytest.mark.usefixtures("no_load")
def test_a_tool_that_runs_out_of_changes_just_after_an_unsubscribe_is_not_accused():
    before = []

    def note(calls, unsubscribes):
        before.extend([calls] * unsubscribes)
        return True

    assert accusations(note) == []
    assert accusations(lambda calls, unsubscribes: calls < before[0]) == []


def test_the_step_that_matters_can_be_one_that_was_taken_automatically():
    def connect():
        feed = loop()()
        return lambda data: feed(data).replace(b'"result":{}', b'"result":{"pong":1}')

    [finding] = search(connect, 0).findings
    assert finding.trace[finding.step]["message"]["method"] == "ping"


def test_a_server_in_process_sees_the_principal_and_the_headers():
    server, callers = Server("s", "1"), set()

    @server.handler("tools/list")
    async def list_tools(call):
        callers.add((call.principal, call.headers["x-tenant"]))
        return {"tools": []}

    caller = {"principal": "ada", "headers": {"X-Tenant": "acme"}}
    verify(server, orderings=3, seed=1, fixed_pass=False, **caller).check()
    assert callers == {("ada", "acme")}
    with pytest.raises(ValueError, match="needs a server in this process"):
        verify(loop(), principal="ada")
