"""Hosts, the proxy and its servers in any order, with crashes, in all four pairs of eras."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mcpfsm import Side
from tests import wire
from tests.http.harness import VirtualLoop
from tests.proxy.harness import ERA_PAIRS, NEW, UPDATED, accepting, proxied, report_in
from tests.wire import IO

#: How far things run on after a step: a few turns of the loop, so that steps overlap, or seconds.
PAUSES = st.sampled_from([0, 1, 3, 0.001, 0.001, 0.001, 1.5])
NAMES = [("a", "b"), (None, None), ("a", None)]


class Work:
    """One call of a tool, over all its rounds."""

    def __init__(self, host, tag, arguments):
        self.host, self.tag, self.ids, self.is_cancelled = host, tag, [], False
        self._params = {"name": "work", "arguments": {"tag": tag, **arguments}}
        self.send()

    def send(self, **retry):
        meta = {"progressToken": f"{self.tag}-{len(self.ids)}"}
        meta |= {f"{IO}logLevel": "info"} if self.host.version == NEW else {}
        self.ids.append(self.host.begin("tools/call", meta, **self._params, **retry))

    @property
    def answer(self):
        return next(iter(self.host.answers(self.ids[-1])), None)

    @property
    def questions(self):
        return (self.answer or {}).get("result", {}).get("inputRequests", {})


class Proxied(RuleBasedStateMachine):
    host_era = server_era = None
    #: What came about in any run, so that the properties cannot hold for want of occasions.
    seen = None

    def __init__(self):
        super().__init__()
        self.runner, self.cleanup = asyncio.Runner(loop_factory=VirtualLoop), AsyncExitStack()
        self.works, self.answered, self.tags = [], set(), map("t{}".format, count())
        self.world = None

    def act(self, action, pause):
        async def run():
            action()
            for _ in range(pause if isinstance(pause, int) else 1):
                await asyncio.sleep(0 if isinstance(pause, int) else pause)

        self.runner.run(run())

    @initialize(share=st.booleans(), most=st.sampled_from([2, 8]), names=st.sampled_from(NAMES))
    def start(self, share, most, names):
        async def run():
            opening = proxied(self.server_era, share=share, max_processes=most)
            self.world = await self.cleanup.enter_async_context(opening)
            for principal in names:
                await self.world.host(self.host_era, principal)

        self.runner.run(run())

    @rule(who=st.integers(0, 1), questions=st.integers(0, 2), hold=st.booleans(), pause=PAUSES)
    def call(self, who, questions, hold, pause):
        host, arguments = self.world.hosts[who], {"questions": questions, "hold": hold, "steps": 1}
        self.act(lambda: self.works.append(Work(host, next(self.tags), arguments)), pause)

    @rule(pause=PAUSES)
    def answer(self, pause):
        self.act(self.answer_questions, pause)

    @precondition(lambda self: self.works)
    @rule(choice=st.integers(1, 3), pause=PAUSES)
    def cancel(self, choice, pause):
        work = self.works[-choice % len(self.works)]
        if work.answer is None and not work.is_cancelled:
            work.is_cancelled = True
            self.act(lambda: work.host.send(wire.cancel(work.ids[-1])), pause)

    @precondition(lambda self: self.works)
    @rule(choice=st.integers(1, 3), pause=PAUSES)
    def finish(self, choice, pause):
        self.act(self.world.gates[self.works[-choice % len(self.works)].tag].set, pause)

    @precondition(lambda self: self.world.alive)
    @rule(choice=st.integers(0, 3), bad_starts=st.sampled_from([0, 0, 1, 6]), pause=PAUSES)
    def crash(self, choice, bad_starts, pause):
        self.world.bad_starts = bad_starts
        self.act(self.world.alive[choice % len(self.world.alive)].crash, pause)

    @rule(who=st.integers(0, 1), pause=PAUSES)
    def subscribe_and_change(self, who, pause):
        def action():
            host, uri = self.world.hosts[who], f"shop://{who}"
            if host.version == NEW:
                host.begin("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
            else:
                host.begin("resources/subscribe", uri=uri)
            for process in self.world.alive:
                process.server.announce(UPDATED, {"uri": uri})

        self.act(action, pause)

    def answer_questions(self):
        """A host signs its answer with the tag that the question shows."""
        for work in self.works:
            if work.questions:
                replies = {
                    key: accepting(each["params"]["message"])
                    for key, each in work.questions.items()
                }
                work.send(
                    inputResponses=replies, requestState=work.answer["result"]["requestState"]
                )
        for host in self.world.hosts:
            withdrawn = [m["params"]["requestId"] for m in host.heard("notifications/cancelled")]
            for question in host.heard("elicitation/create"):
                if (host, question["id"]) not in self.answered and question["id"] not in withdrawn:
                    self.answered.add((host, question["id"]))
                    host.send(
                        wire.result(question["id"], **accepting(question["params"]["message"]))
                    )

    @invariant()
    def each_request_has_at_most_one_outcome(self):
        for host in self.world.hosts:
            ids = Counter(m["id"] for m in host.sent[Side.SERVER] if "method" not in m)
            assert set(ids.values()) <= {1}

    @invariant()
    def no_tool_runs_twice(self):
        calls = [m["params"] for p in self.world.processes for m in p.received("tools/call")]
        first_rounds = Counter(p["arguments"]["tag"] for p in calls if "requestState" not in p)
        assert set(first_rounds.values()) <= {1}
        assert self.server_era == NEW or len(calls) == len(first_rounds)

    @invariant()
    def the_proxy_breaks_no_rule(self):
        assert not self.world.faults, self.world.faults

    @invariant()
    def what_a_host_hears_is_about_its_own_calls(self):
        for host in self.world.hosts:
            own = {work.tag for work in self.works if work.host is host}
            assert {m["params"]["message"] for m in host.heard("elicitation/create")} <= own
        for work in self.works:
            own = {each.tag for each in self.works if each.host is work.host}
            assert {each["params"]["message"] for each in work.questions.values()} <= own
            if work.answer and "content" in work.answer.get("result", {}):
                report = report_in(work.answer)
                assert report["tag"] == work.tag
                assert all(each == accepting(work.tag) for each in report["answers"])

    def teardown(self):
        """Once everything is let go and answered, every call that was not cancelled ends."""
        try:
            if self.world is not None:
                self.bring_to_an_end()
        finally:
            self.runner.run(self.cleanup.aclose())
            self.runner.close()

    def bring_to_an_end(self):
        for work in self.works:
            self.world.gates[work.tag].set()
        wanted = [work for work in self.works if not work.is_cancelled]
        for _ in range(10 + 4 * len(wanted)):
            if all(work.answer and not work.questions for work in wanted):
                break
            self.act(self.answer_questions, 1.5)
        for work in wanted:
            assert work.answer
            assert not work.questions
            if "error" in work.answer:
                self.seen[str(work.answer["error"].get("data"))] += 1
            else:
                self.seen["answered"] += bool(report_in(work.answer)["answers"])
        self.seen["cancelled"] += len(self.works) - len(wanted)
        self.no_tool_runs_twice()
        self.what_a_host_hears_is_about_its_own_calls()


@pytest.mark.parametrize(("host_era", "server_era"), ERA_PAIRS)
def test_any_ordering(host_era, server_era):
    seen = Counter()
    machine = type(
        "Pair", (Proxied,), {"host_era": host_era, "server_era": server_era, "seen": seen}
    )
    examples = settings.default.max_examples // 8
    run_state_machine_as_test(
        machine, settings=settings(max_examples=examples, stateful_step_count=20)
    )
    assert all(seen[each] for each in ("answered", "cancelled", "{'outcome': 'unknown'}")), seen
