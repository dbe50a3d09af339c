"""`verify-client` on a client with one planted fault, and on the same client without it."""

import json
import math
import shlex
import sys

import pytest
from hypothesis.stateful import precondition, rule

from mcpfsm.monitor.acts import EVENT_SETTINGS, Act
from mcpfsm.verify import ServerMachine, VerifyError, replay_client, verify_client
from mcpfsm.verify.play.as_server import connection, http
from tests.verify import clients
from tests.verify.clients import HTTP, STDIO, UNTIMED, does, faulty, trace
from tests.verify.targets import above_advice, agreed_by_check

PLAIN = {"budget": 0, "fixed_pass": False, "timeout": 60}


@pytest.fixture(autouse=True)
def no_timeout_in_the_client(monkeypatch):
    monkeypatch.setenv("CLIENT_TIMEOUT", "600")
    # A stall of the verifier's own excuses the client.
    monkeypatch.setattr(connection, "_LONGEST_STALL", math.inf)


@pytest.fixture
def timeout_in_silence(monkeypatch, tmp_path):
    """The client's timeout is short only once we keep silent, so no other request can time out."""
    file, keep_silent = tmp_path / "timeout", connection.ServerConnection._keep_silent

    def keep_silent_until_timeout(self, request):
        file.write_text(str(3 * self.profile.short_wait))
        keep_silent(self, request)
        file.unlink()

    monkeypatch.setenv("CLIENT_TIMEOUT_FILE", str(file))
    monkeypatch.setattr(connection.ServerConnection, "_keep_silent", keep_silent_until_timeout)


def rules_broken(target, words, *steps, timeout=60):
    command = faulty(target, *words.split())
    report = replay_client(command, trace(target, *steps), repeat=1, timeout=timeout)
    return [finding.rule for finding in above_advice(agreed_by_check(report))]


@pytest.mark.parametrize("fault", clients.QUICK_FAULTS, ids=" ".join)
def test_a_fault_breaks_its_rule(fault, monkeypatch):
    monkeypatch.setattr(http, "_RETRY_SECONDS", 60)  # However slow the client, it resumes too soon.
    expected, *steps = clients.QUICK_FAULTS[fault]
    assert expected in rules_broken(*fault, *steps)


@pytest.mark.slow
@pytest.mark.parametrize("fault", clients.SLOW_FAULTS, ids=" ".join)
def test_a_fault_that_takes_a_wait_breaks_its_rule(fault):
    expected, *steps = clients.SLOW_FAULTS[fault]
    assert rules_broken(*fault, *steps, timeout=4) == [expected]


@pytest.mark.slow
@pytest.mark.usefixtures("timeout_in_silence")
@pytest.mark.parametrize("fault", clients.TIMEOUT_FAULTS, ids=" ".join)
def test_a_fault_at_the_clients_timeout_breaks_its_rule(fault):
    expected, *steps = clients.TIMEOUT_FAULTS[fault]
    assert rules_broken(*fault, *steps) == [expected]


@pytest.mark.parametrize(
    ("target", "words", "steps"),
    [
        (STDIO, "", [clients.log("initialize"), clients.ping(3), clients.answer(split=True)]),
        (STDIO, "", [clients.agrees("9999-01-01", "a version that nobody speaks")]),
        (STDIO, "", [clients.ping(), does(Act.DIES_MIDWAY)]),
        (STDIO, "", [clients.log(), clients.refuses("tools/call", -32603)]),
        (STDIO, "modern", [clients.NEEDS_INPUT]),
        (STDIO, "modern", [clients.NULL_ID]),
        (STDIO, "", clients.PAGES),
        (HTTP, "", [*map(does, (Act.STREAMS, *EVENT_SETTINGS)), clients.ping(0)]),
        (HTTP, "", [does(Act.EXPIRES)]),
        (HTTP, "", [does(Act.SUSPENDS_STREAM)]),
        (HTTP, "listens", clients.TWO_STREAMS),
        (HTTP, "modern", [does(Act.EXITS)]),
    ],
)
def test_a_sound_client_copes_or_leaves_without_blame(target, words, steps):
    assert rules_broken(target, words, *steps) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "step", "rule"),
    [
        (["progress", "no-maximum"], does(Act.REPORTS_FOR_EVER), "maximum-timeout"),
        (["modern", "endless-probe"], clients.SILENT_PROBE, "probe-timeout"),
    ],
)
def test_progress_and_a_silent_probe_are_not_waited_out_for_ever(words, step, rule, request):
    endless = replay_client(faulty(STDIO, *words), trace(STDIO, step), repeat=1, timeout=4)
    assert [finding.rule for finding in agreed_by_check(endless).findings] == [rule]
    request.getfixturevalue("timeout_in_silence")
    sound = replay_client(faulty(STDIO, words[0]), trace(STDIO, step), repeat=1, timeout=60)
    assert sound.findings == []
    assert rule in sound.judged


def test_a_client_that_outlasts_the_budget_is_told_to_exit():
    command = [sys.executable, "-S", "-c", "import time; time.sleep(60)", HTTP]
    with pytest.raises(VerifyError, match=r"did not exit and sent no request.*raise --budget"):
        verify_client(command, budget=1)


def test_what_follows_a_mistake_of_ours_is_advice():
    undeclared = clients.says("tools/call", id=6, method="sampling/createMessage", params={})
    undeclared["extra"]["breach"] = "not declared"
    steps = trace(STDIO, undeclared, clients.ping())
    [finding] = replay_client(faulty(STDIO, "refuses-ping"), steps, repeat=1, timeout=60).findings
    assert (finding.rule, finding.level) == ("ping-reply", "advice")
    assert finding.provoked_by == "negotiated-only"


def test_a_step_that_would_break_a_rule_is_left_out():
    without_logging = clients.agrees("2025-11-25", "fewer capabilities")
    steps = trace(STDIO, without_logging, clients.log(), clients.ping())
    [finding] = replay_client(faulty(STDIO, "refuses-ping"), steps, repeat=1, timeout=60).findings
    assert finding.level == "must"
    assert "notifications/message" not in json.dumps(finding.trace)


def test_a_server_of_2026_07_28_sends_no_request_during_the_probe():
    steps = trace(STDIO, clients.says("server/discover", id=7, method="ping"))
    command = faulty(STDIO, "modern", "refuses-ping")
    assert replay_client(command, steps, repeat=1, timeout=60).findings == []


def test_the_random_search_finds_a_fault_and_shrinks_it_to_one_step():
    [finding] = above_advice(verify_client(faulty(STDIO, "refuses-ping"), orderings=3, **UNTIMED))
    assert (finding.rule, finding.by) == ("ping-reply", "client")
    [step] = [record for record in finding.trace if "extra" in record]
    assert step["message"]["method"] == "ping"


@pytest.mark.slow
def test_a_users_assertion_becomes_a_finding():
    class Mine(ServerMachine):
        @precondition(lambda self: self.pending and self.pending["method"] == "tools/list")
        @rule()
        def has_a_root(self):
            assert self.request("roots/list")["result"]["roots"], "No root."

    report = verify_client(faulty(STDIO), machine=Mine, orderings=10, **UNTIMED)
    assert [(each.rule, each.message) for each in above_advice(report)] == [
        ("has_a_root", "No root.")
    ]


def test_a_client_gets_the_results_that_it_needs():
    command = faulty(STDIO, "needs-42")
    with pytest.raises(VerifyError, match=r"(?s)plain ordering.*--result.*not the answer"):
        verify_client(command, **PLAIN)
    results = {"tools/call echo": {"content": [], "structuredContent": {"answer": 42}}}
    assert verify_client(command, results=results, **PLAIN).findings == []


@pytest.mark.parametrize(
    ("command", "results", "cause"),
    [
        (["client"], {}, "needs either"),
        (["client", STDIO, HTTP], {}, "needs either"),
        (["no-such-client", STDIO], {}, "cannot run no-such-client"),
        ([sys.executable, "-S", "-c", "", HTTP], {}, "exited with status 0 and sent no request"),
        (["client", STDIO], {"tool/call": {}}, "Did you mean 'tools/call'"),
    ],
)
def test_what_cannot_be_run_is_said(command, results, cause):
    with pytest.raises(VerifyError, match=cause):
        verify_client(command, results=results, **PLAIN)


def test_a_trace_is_replayed_only_on_its_own_transport():
    with pytest.raises(VerifyError, match="not saved on HTTP"):
        replay_client(faulty(HTTP), trace(STDIO, clients.ping()))


def test_the_command_saves_replays_and_keeps_a_baseline(mcpfsm, tmp_path):
    options = "[tool.mcpfsm.verify-client]\nbudget = 0\ntimeout = 60\nno-fixed-pass = true\n"
    result = 'result = {"tools/call" = {content = [], structuredContent = {answer = 42}}}\n'
    (tmp_path / "pyproject.toml").write_text(options + result)
    client = ["--", *faulty(STDIO, "no-initialized", "needs-42")]
    baseline = ["--baseline", "known.json"]
    found = mcpfsm("verify-client", *client)
    assert found.returncode == 1, found.stderr
    _, *replay = shlex.split(found.stdout.partition("replay: ")[2].splitlines()[0])
    again = mcpfsm(*replay[:3], "--json", *baseline, "--update-baseline", *replay[3:])
    report = json.loads(again.stdout)
    assert report["client"] == "faulty 1"
    assert [(f["rule"], f["by"]) for f in report["findings"]] == [("send-initialized", "client")]
    assert mcpfsm("verify-client", *baseline, *client).returncode == 0
    assert "[send-initialized]" in mcpfsm("check", replay[2]).stdout
