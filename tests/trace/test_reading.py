"""Each form of file, written here as its host lays it out."""

import inspect
import io
import json

import pytest

from mcpfsm import Side
from mcpfsm.trace import Record, TraceError, check, read
from tests.trace.hosts import CLOSE, LISTING, OPENING, START, desktop, report, trace, vscode
from tests.trace.memory import bytes_held_by
from tests.wire import (
    INITIALIZED,
    R4,
    SHARED,
    agreed,
    cancel,
    error,
    initialize,
    log,
    needs_shared,
    progress,
    request,
    result,
)

TOOLS = {"tools": {}}
FAULTY = [*OPENING, *LISTING, ("server", log("info")), ("server", log("error"))]


def findings(text, least=0):
    violations = [finding.violation for finding in report(text).findings]
    return [(v.line, v.level, v.rule) for v in violations if v.level.rank >= least]


@pytest.mark.parametrize(
    "form", [trace, desktop, vscode, lambda steps: desktop(steps, prefix="[info] [my server]")]
)
@pytest.mark.parametrize(
    ("change", "shift"),
    [
        (lambda text: text, 0),
        (lambda text: "\ufeff" + text.replace("\n", "\r\n"), 0),
        (lambda text: f"[bug] My log:\n\n```\n{text}```\n", 3),
        (lambda text: text.rstrip().replace("\n", "\r"), 0),
    ],
)
def test_every_form_gives_the_same_finding_however_it_was_saved(form, change, shift):
    text = change(form(FAULTY))
    assert findings(text) == [(6 + shift, "must", "declare-capability")]
    assert [finding.count for finding in report(text).findings] == [2]


def test_a_summary_is_judged_as_far_as_it_goes():
    opening = [("client", 'method="initialize" id=0 params'), ("server", "id=0 result")]
    calls = [
        ("client", 'method="tools/call" id=a params'),
        ("server", "id=a result(3 blocks)"),
        ("client", 'method="tools/call" id=2 params'),
        ("server", "id=2 error(code=-32602)"),
    ]
    assert findings(desktop(START + opening + calls)) == [(4, "advice", "send-initialized")]
    ended = desktop(START + opening + calls + CLOSE + CLOSE)
    assert findings(ended) == [(4, "must", "send-initialized")]
    assert "negotiated-only" in report(ended).not_judged


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [("modern", []), ("legacy (no answer)", [(3, "must", "initialize-first")])],
)
def test_the_era_verdict_decides_what_a_summary_hides(verdict, expected):
    call = ("client", 'method="tools/call" id=1 params')
    assert findings(desktop([*START, f"Era probe verdict: {verdict}", call])) == expected


def test_cut_json_blames_nobody_and_keeps_what_is_whole():
    head = json.dumps({"result": agreed(0, R4, TOOLS)["result"]})[:-20]
    cut = [OPENING[0], ("server", f"{head}...[99 chars truncated]..."), OPENING[2]]
    lost = [("client", '{"method":"tools/call","params":{"a...[9 chars truncated]...')]
    assert findings(desktop([*cut, *lost, ("server", result(4))])) == []
    undeclared = ("client", request(1, "prompts/list"))
    assert findings(desktop([*cut, undeclared])) == [(4, "must", "negotiated-only")]


def test_text_on_stdout_is_found_in_both_hosts():
    complaint = "Unexpected token 'h', \"hello\" is not valid JSON"
    warning = '2026-01-05 09:00:00.000 [warning] Failed to parse message: "hello\\n"\n'
    for text in (desktop([complaint], prefix="[s] [error]"), warning):
        [finding] = report(text).findings
        assert (finding.violation.rule, finding.violation.by) == ("stdio-lines", "server")
        assert '"hello"' in finding.violation.message


def test_servers_connections_and_sessions_are_kept_apart():
    first, second = (desktop(FAULTY[:5], prefix=f"[info] [{name}]") for name in "ab")
    mixed = "".join(map("".join, zip(first.splitlines(True), second.splitlines(True), strict=True)))
    sessions = trace(OPENING, session="a") + trace(OPENING, session="b")
    restarted = desktop(START + OPENING + CLOSE + START + OPENING)
    for text in (mixed, sessions, restarted):
        assert (report(text).findings, report(text).connections) == ([], 2)


def test_a_reconnect_without_a_handshake_is_named():
    finding, served = report(desktop(START + OPENING + CLOSE + START + LISTING)).findings
    assert (served.violation.rule, served.violation.level) == ("early-service", "advice")
    assert "reconnected" in finding.violation.message


def test_two_processes_in_one_log_raise_no_alarm():
    doubled = [entry for entry in START + OPENING + LISTING for _ in range(2)]
    text = desktop([*doubled, *CLOSE, ("client", request(2, "ping")), ("server", result(2))])
    assert findings(text) == []
    assert "id-fresh" in report(text).not_judged


def test_a_restart_after_a_kill_is_still_judged():
    text = desktop(START + OPENING) + desktop(START + FAULTY, hour=11)
    assert findings(text) == [(11, "must", "declare-capability")]


def test_the_late_answer_of_a_server_that_was_not_seen_to_end_is_not_judged():
    restarted = START + OPENING[:1] + CLOSE[:1] + START + OPENING[:2] + OPENING[1:]
    assert findings(desktop(restarted)) == []


def test_a_connection_that_never_opened_is_noted():
    refusal = ("server", error(0, -32602))
    assert report(trace(OPENING[:1])).unopened == [(1, "initialize was not answered")]
    [(line, reason)] = report(trace([OPENING[0], refusal])).unopened
    assert (line, "-32602" in reason) == (2, True)
    assert report(trace([OPENING[0], refusal, *OPENING])).unopened == []


@pytest.mark.parametrize(
    ("complaint", "found"),
    [
        ("Unexpected non-whitespace character after JSON at position 4 (line 1 column 5)", 1),
        ("Expected ',' or ']' after array element in JSON at position 5", 1),
        ("Unexpected end of JSON input", 0),
    ],
)
def test_desktops_other_complaints_of_text(complaint, found):
    assert (
        len(findings(desktop(OPENING) + desktop([complaint], prefix="[my server] [error]")))
        == found
    )


def test_late_news_of_an_earlier_process_ends_nothing():
    assert findings(desktop(START + OPENING[:1] + CLOSE + OPENING[1:] + LISTING)) == []


@pytest.mark.parametrize("indent", [None, 2])
def test_inspectors_order_is_rebuilt(indent):
    def entry(ms, message, response=None, duration=0):
        timestamp = f"2026-01-05T09:00:00.{ms:03}Z"
        answer = {"response": response, "duration": duration} if response else {}
        kind = "request" if "id" in message else "notification"
        return {"timestamp": timestamp, "direction": kind, "message": message, **answer}

    export = [
        entry(0, initialize(), agreed(0, R4, TOOLS), 10),
        entry(10, INITIALIZED),
        entry(
            20,
            request(1, "tools/call", name="t", _meta={"progressToken": 1}),
            result(1, content=[]),
            30,
        ),
        entry(50, progress(1, 1)),
        entry(51, progress(1, 2)),
    ]
    text = "An export:\n" + json.dumps(export, indent=indent, sort_keys=True)
    [(line, _, rule)] = findings(text)
    assert (rule, text.splitlines()[line - 1].strip()[0]) == (
        "progress-stops",
        "{" if indent else "[",
    )
    with pytest.raises(TraceError, match="cut short"):
        report(text[:-30])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "mcpfsm tap"),
        ("2025-06-01 10:00:00.000 [info] ather: Handling ListOfferings action\n", "mcpfsm tap"),
        (desktop(START), "no MCP traffic"),
        (trace(OPENING) + "{cut\n" + trace(LISTING), "line 4"),
        (trace(OPENING) + '{"from": "host", "eof": true}', "line 4"),
    ],
)
def test_what_cannot_be_judged_says_why(text, cause):
    with pytest.raises(TraceError, match=cause):
        report(text)


def test_an_array_of_trace_records_is_a_trace():
    text = "[\n" + ",\n".join(trace(FAULTY).splitlines()) + "\n]"
    assert findings(text) == [(7, "must", "declare-capability")]


def test_a_last_record_cut_by_a_kill_is_left_out():
    assert report(trace(OPENING + LISTING)[:-9]).messages == 4


def test_the_released_trace_format_opens_whole():
    # Never edit this: it stands for what users have stored.
    stored = [
        {"t": 0.0, "open": True},
        {"t": 0.25, "from": "client", "message": [cancel(1)], "session": "s", "exchange": 4},
        {"from": "client", "message": {"id": 1}, "partial": True, "modern": True},
        {"from": "server", "raw": "text"},
        {"from": "server", "eof": True},
    ]
    text = "".join(json.dumps({**record, "later": 1}) + "\n" for record in stored)
    assert [record.to_json() for record in read(io.BytesIO(text.encode()))] == stored


def in_package(frame):
    return frame.f_globals["__name__"].startswith("mcpfsm.")


def test_memory_is_flat_apart_from_ids():
    held = []

    def records():
        for connections in (50, 1300):
            for _ in range(connections):
                yield Record("open")
                yield from (Record("message", Side(s), m) for s, m in FAULTY)
            callers = [each for each in inspect.stack(0) if in_package(each.frame)]
            held.append(bytes_held_by([dict(each.frame.f_locals) for each in callers]))

    assert check(records()).findings[0].count == 2 * 1350
    early, late = held
    assert early > 5_000
    assert late - early < 10_000  # Less than one pointer for each connection.


EXPECTED = {
    "py2auto-py2rich-2026-07-28.jsonl": [(9, "must", "server")],
    "py2auto-py1-2025-11-25.jsonl": [(18, "advice", "server")],
    "vscode-stdout-text.log": [(4, "must", "server")],
    "desktop-slow-start.log": [(4, "must", "client")],
    "desktop-never-initialized.log": [(5, "must", "client")],
}
SAMPLES = sorted([*SHARED.glob("traces/*"), *SHARED.glob("logs/*")]) or [SHARED]


@needs_shared
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_real_traffic(path):
    text = path.read_text()
    for saved in (text, "\ufeff" + text, text.replace("\n", "\r\n")):
        violations = [finding.violation for finding in report(saved).findings]
        found = [(v.line, v.level, v.by) for v in violations]
        if path.name not in EXPECTED:
            found = [each for each in found if each[1] != "advice"]
        assert found == EXPECTED.get(path.name, [])


@needs_shared
@pytest.mark.parametrize("path", [p for p in SAMPLES if p.suffix != ".json"], ids=lambda p: p.name)
def test_a_cut_off_start_gains_no_finding(path):
    rows = path.read_text().splitlines(keepends=True)
    whole = {rule for _, _, rule in findings("".join(rows), least=1)}
    whole |= {outcome.failure.rule for outcome in report("".join(rows)).outcomes if outcome.failure}
    last = max(n for n, row in enumerate(rows) if "jsonrpc" in row or "Message from" in row)
    for start in range(last):
        for column in (0, 1, 30):
            assert {rule for _, _, rule in findings("".join(rows[start:])[column:], 1)} <= whole
