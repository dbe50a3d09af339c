"""The search against the server with switchable faults. `make verify-faults` has the long runs."""

import math

import pytest

from mcpfsm.aio import demo
from mcpfsm.monitor.steps import Step
from mcpfsm.verify import replay, verify
from mcpfsm.verify.play.as_client.simplifier import ClientSimplifier
from mcpfsm.verify.search.shrink import Shrinker
from tests.verify.targets import (
    DEMO_CALLS,
    DEPTH_FAULTS,
    FAULTY_CALLS,
    ORDERING_FAULTS,
    PLAIN_FAULTS,
    SEPARATE_FAULTS,
    above_advice,
    agreed_by_check,
    client_messages,
    faulty,
)
from tests.verify.virtual import FaultyServerTransport

QUICK_CALLS = {name: FAULTY_CALLS[name] for name in ("echo", "ask", "touch")}


def search(target, orderings, **options):
    """Bounded by a count and not by the clock, so that a slow machine does the same work."""
    return agreed_by_check(verify(target, budget=math.inf, orderings=orderings, seed=1, **options))


def sizes(report):
    return {f.rule: client_messages(f) for f in report.findings if not f.intermittent}


@pytest.mark.usefixtures("virtual_time", "no_load")
def test_the_fixed_pass_finds_many_faults_in_one_run():
    faults = PLAIN_FAULTS.keys() - {"exits-on-probe", "outlives-eof", "ignores-cancel-0"}
    report = search(faulty(*faults), 0, calls=QUICK_CALLS)
    assert sizes(report).keys() == {rule for fault in faults for rule in PLAIN_FAULTS[fault]}
    assert max(sizes(report).values()) <= 4
    assert {finding.level for finding in report.findings} == {"must"}


@pytest.mark.slow
@pytest.mark.usefixtures("virtual_time")
def test_the_fixed_pass_varies_size_framing_and_what_is_switched_on():
    faults = DEPTH_FAULTS.keys() - {"worn-out", "blocks-on-roots", "burst-race", "leaves-child"}
    report = search(faulty(*faults), 0, calls=QUICK_CALLS)
    found = sorted(finding.rule for finding in report.findings)
    assert found == sorted(rule for fault in faults for rule in DEPTH_FAULTS[fault])
    crashes = {f.stderr.splitlines()[-1].split(":")[0]: f for f in report.findings if f.stderr}
    assert {error: finding.level for error, finding in crashes.items()} == {
        "ValueError": "must",
        "AttributeError": "advice",
        "json.decoder.JSONDecodeError": "advice",
    }
    long_line = crashes["ValueError"]
    assert long_line.trace[long_line.step]["padding"] == 70_000


@pytest.mark.slow
@pytest.mark.parametrize("fault", SEPARATE_FAULTS)
@pytest.mark.usefixtures("virtual_time")
def test_the_fixed_pass_reports_a_fault_once(fault):
    report = search(faulty(fault), 0, calls=QUICK_CALLS)
    [finding] = [each for each in report.findings if each.rule != "unanswered"]
    assert {finding.rule} == SEPARATE_FAULTS[fault]
    assert (finding.level == "advice") == (finding.rule == "long-message")
    assert client_messages(finding) <= 9


@pytest.mark.usefixtures("virtual_time", "no_load")
def test_the_fixed_pass_finds_a_cancel_that_stops_a_lookalike_id():
    calls = {"sleep": FAULTY_CALLS["sleep"]}
    [finding] = above_advice(search(faulty("cancels-lookalike"), 0, calls=calls))
    assert (finding.rule, finding.level) == ("hang", "must")
    assert client_messages(finding) <= 6


@pytest.mark.slow
@pytest.mark.usefixtures("virtual_time")
def test_an_answer_that_only_a_slow_reader_loses():
    [finding] = above_advice(search(faulty("drops-when-full"), 0))
    assert finding.rule == "hang"
    assert any(record.get("delays_reading") for record in finding.trace)
    assert "hang" in sizes(replay(faulty("drops-when-full"), finding.trace))


@pytest.mark.slow
def test_a_child_that_is_left_behind():
    [finding] = search(faulty("leaves-child"), 1, fixed_pass=False, timeout=60).findings
    assert (finding.rule, finding.level) == ("children-exit", "advice")


def test_exiting_on_the_probe_is_a_must_that_says_who_cannot_connect():
    [crash] = search(faulty("exits-on-probe"), 0, fixed_pass=False, timeout=60).findings
    assert (crash.rule, crash.level, client_messages(crash)) == ("crash", "must", 1)
    assert "official Python" in crash.message
    assert "status 1" in crash.message
    assert "unknown method" in crash.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("virtual_time")
def test_outliving_the_input_is_should_only_in_the_revision_that_says_so():
    [finding] = above_advice(search(faulty("outlives-eof"), 0))
    assert (finding.rule, finding.level) == ("exit-on-eof", "should")
    assert "2026-07-28" in finding.section


@pytest.mark.usefixtures("no_load")
def test_shrinking_that_took_a_slow_exit_for_none_is_done_again(virtual_time, monkeypatch):
    exit = FaultyServerTransport._exit

    def exit_late_or_never(transport, *how):
        trail = transport._server.trail
        if "resources/subscribe" not in trail:
            is_warming_up = "initialize" in trail and trail.count("request") == 1
            virtual_time.call_later(0.5 * is_warming_up, exit, transport, *how)

    monkeypatch.setattr(FaultyServerTransport, "_exit", exit_late_or_never)
    [finding] = search(faulty(), 0).findings
    assert finding.rule == "exit-on-eof"
    assert client_messages(finding) <= 4


@pytest.mark.slow
@pytest.mark.usefixtures("virtual_time")
def test_the_random_search_finds_and_shrinks_orderings():
    faults = ("resubscribe", "level-set-again", "delayed-retry")
    report = search(faulty(*faults), 15, calls=QUICK_CALLS, fixed_pass=False)
    rules = {rule for fault in faults for rule in ORDERING_FAULTS[fault]}
    assert {finding.rule for finding in above_advice(report)} == rules
    for finding in above_advice(report):
        assert 3 <= client_messages(finding) <= 8
        assert finding.rule in sizes(replay(faulty(*faults), finding.trace))
        assert above_advice(replay(faulty(), finding.trace)) == []


@pytest.mark.usefixtures("virtual_time")
@pytest.mark.parametrize(
    ("target", "calls"),
    [pytest.param(faulty(), FAULTY_CALLS, marks=pytest.mark.slow), (demo.server, DEMO_CALLS)],
    ids=["faultless", "demo"],
)
def test_a_sound_server_is_not_accused(target, calls):
    report = search(target, 2, calls=calls)
    assert above_advice(report) == []
    assert len(report.versions) == 5
    assert {"hang", "batch-receive", "cancel-stop", "progress-stops"} <= set(report.judged)


@pytest.mark.slow
def test_a_sound_process_is_not_accused_by_two_jobs():
    report = search(faulty(), 4, calls=FAULTY_CALLS, jobs=2, timeout=60)
    assert above_advice(report) == []
    assert len(report.versions) == 5


def test_shrinking_goes_straight_to_the_steps_with_lookalike_ids():
    def call(id):
        return Step({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "x"}})

    cancel = Step({"method": "notifications/cancelled", "params": {"requestId": "1"}})
    needed = [call("1"), call(1), cancel]
    script = [step for one in needed for step in (one, *map(call, range(100, 120)))]
    confirmed = []

    def trial(candidate):
        if all(step in candidate for step in needed):
            confirmed.append(candidate)
            return candidate
        return None

    Shrinker(script, ClientSimplifier(), trial).shrink(script.index(call(1)))
    assert confirmed[0] == needed


def test_a_long_script_is_cut_by_halves_before_it_is_played_whole():
    script = [Step({"id": n, "method": "tools/call", "params": {"n": n}}) for n in range(1, 401)]
    needed, played = {60, 230, 400}, []

    def trial(candidate):
        played.append(len(candidate))
        kept = {step.message.get("params", {}).get("n") for step in candidate}
        return candidate if kept >= needed else None

    shrinker = Shrinker(script, ClientSimplifier(), trial)
    assert shrinker._delete_halves()
    assert len(shrinker._script) <= 12
    assert len(played) <= 40
    assert max(played) < len(script)
