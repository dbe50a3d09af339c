"""Several clients, and connections that break: each fault against the ordering that is for it."""

import math
import re

import pytest

from mcpfsm.aio.http.remote import Remote
from mcpfsm.core.violation import Level
from mcpfsm.monitor import Monitor
from mcpfsm.monitor.details import Known
from mcpfsm.monitor.messages import work_of
from mcpfsm.monitor.record import Record
from mcpfsm.verify import verify
from mcpfsm.verify.budget import Budget
from mcpfsm.verify.play.as_client import fixed_pass
from mcpfsm.verify.play.as_client.player import ClientPlayer
from mcpfsm.verify.play.as_client.profile import ServerProfile
from mcpfsm.verify.play.as_client.role import ClientRole
from mcpfsm.verify.transports.http.transport import HttpTransport
from tests.verify.shared_server import CALLS, RESULTS, VERSION, Server
from tests.verify.targets import above_advice, agreed_by_check

ORDERINGS = {each.__name__: each for each in fixed_pass.STREAMS + fixed_pass.SHARING}


def role_at(url):
    known = Known(versions=[VERSION], seconds={work_of("tools/call", CALLS[1]): 0.18})
    profile = ServerProfile(5, calls=CALLS, known=known)
    profile.lists["resources/list"] = RESULTS["resources/list"]["resources"]
    remote = Remote.parse(url, {})
    return ClientRole(lambda: HttpTransport(remote, 5, lambda _: {}), profile, is_http=True)


def play(role, ordering, least="should"):
    with role.connect(Budget(math.inf), lambda _: True) as connection:
        player = ClientPlayer(connection)
        player.open()
        ORDERINGS[ordering](player)
        connection.finish()
    evidence = connection.transcript.evidence.values()
    return {each.rule.id: each for each in evidence if each.level.rank >= Level(least).rank}


@pytest.mark.parametrize(
    ("ordering", "habits"),
    [
        *((each, ()) for each in ORDERINGS),
        ("collide", ("polls",)),
        *((each, ("no-ids",)) for each in ("come_and_go", "drop_requests")),
    ],
)
def test_a_sound_server_is_clean(virtual_time, ordering, habits):
    role = role_at(virtual_time.serve(Server(*habits).serve))
    assert [each.breach.violation for each in play(role, ordering).values()] == []


@pytest.mark.parametrize(
    ("fault", "ordering", "rule"),
    [
        ("one-at-a-time", "collide", "http-isolation"),
        ("newest-wins", "collide", "http-isolation"),
        ("streams-by-id", "share_id", "hang"),
        ("shared-cancels", "collide", "hang"),
        ("busy-beside-get", "collide", "http-answer"),
        ("answers-on-get", "collide", "http-own-stream"),
        ("progress-on-get", "collide", "http-related-stream"),
        ("shared-state", "differ", "http-isolation"),
        ("shared-state", "watch_and_stop", "change-notified"),
        ("delete-fails-at-work", "come_and_go", "http-disconnect"),
        ("asks-the-newest", "come_and_go", "http-isolation"),
        ("asks-the-newest", "disrupt_gets", "http-related-stream"),
        ("declares-logging", "differ", "serves-declared"),
        ("loses-sessions", "disrupt_gets", "crash"),
        ("ids-per-stream", "differ", "http-event-id"),
        ("streams-stay-open", "differ", "http-stream-ends"),
        ("drop-cancels", "drop_requests", "http-resume"),
        ("replays-last", "drop_requests", "http-once"),
        ("replays-all-streams", "drop_requests", "http-once"),
        ("broadcasts", "disrupt_gets", "http-once"),
        ("one-get-for-ever", "disrupt_gets", "http-reopen"),
        ("get-end-kills", "disrupt_gets", "http-disconnect"),
        ("get-end-mutes", "disrupt_gets", "change-notified"),
    ],
)
def test_a_fault_shows_and_its_recording_says_so(virtual_time, fault, ordering, rule):
    role = role_at(virtual_time.serve(Server(fault).serve))
    evidence = play(role, ordering)[rule]
    # That fault outlasts a session, and so would spoil the second run.
    if evidence.relation is not None and fault != "shared-state":
        assert role.bears_out(evidence, lambda: role.connect(Budget(math.inf), lambda _: True))
    monitor, records = Monitor(), [Record.from_json(each) for each in evidence.trace]
    breaches = [breach for record in records for breach in monitor.examine(record)[0]]
    assert evidence.breach.violation in [breach.violation for breach in breaches]
    steps = [each.step for each in records if each.step and each.step.client]
    assert len(steps) == sum(bool(step.client) for step in evidence.script)


def test_no_other_client_is_blamed_for_a_race_with_a_sessions_own_cancel(virtual_time):
    role = role_at(virtual_time.serve(Server("cancel-kills-once").serve))
    found = play(role, "collide", least="advice")
    assert "http-isolation" not in found
    assert "ended the session" in found["crash"].breach.violation.message


@pytest.mark.parametrize("budget", [0, 600])
def test_an_outage_cuts_the_run_short_and_is_no_breach(virtual_time, budget):
    url, calls = virtual_time.serve(Server("outage").serve), {"touch": {}, "sleep": {}}
    report = agreed_by_check(verify(url, calls=calls, budget=budget))
    assert above_advice(report) == []
    assert "http-isolation" not in {each.rule for each in report.findings}
    assert report.cut_short.endswith('answered 503 to initialize ("No store")')
    assert "want of time" not in report.summary(verbose=True)
    assert re.search(r'"headline": ?"Cut short: [^"]+ answered 503', report.to_html())


def test_a_server_that_refuses_only_a_second_client_is_reported(virtual_time, monkeypatch):
    for name in ("MAIN", "STREAMS", "BURSTS", "LOAD", "MISTAKES"):
        monkeypatch.setattr(fixed_pass, name, [])
    url = virtual_time.serve(Server("one-at-a-time").serve)
    [finding] = agreed_by_check(verify(url, budget=0)).failing()
    assert finding.rule == "http-isolation"
