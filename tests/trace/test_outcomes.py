"""How each connection went, and why."""

import json
import re
import subprocess
import textwrap

import pytest

from mcpfsm.cli import main
from mcpfsm.cli.findings import describe, describe_outcome
from mcpfsm.diagram import sequence_diagram
from mcpfsm.trace import Record, TraceError, read
from mcpfsm.trace.evidence import Evidence, Stderr, quotable
from tests.trace.hosts import (
    CALL,
    CLOSE,
    CODEX_CLOSE,
    CODEX_LOG,
    DIED,
    FAILURES,
    GERMAN_START,
    HEALTHY,
    LISTING,
    OPENING,
    QUIT,
    START,
    VSCODE_START,
    WAITING,
    desktop,
    editor,
    plain,
    report,
    trace,
)
from tests.wire import (
    MCPFSM,
    SHARED,
    discovered,
    error,
    modern,
    needs_shared,
    request,
    result,
)


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def wrapped(width):
    def wrap(line):
        options = {"break_long_words": False, "break_on_hyphens": False}
        return "\n".join(textwrap.wrap(line, width, subsequent_indent="  ", **options))

    return each_line(wrap)


def broken(width):
    return each_line(lambda line: "\n".join(re.findall(f".{{1,{width}}}", line)))


PASTES = {
    "as written": lambda text: text,
    "titled": lambda text: f"It fails with an error:\n\n```text\n{text}\n```\nThanks!\n",
    "quoted": each_line(lambda line: f"> {line}"),
    "indented": each_line(lambda line: f"    {line}"),
    "coloured": each_line(lambda line: f"\x1b[31m{line}\x1b[0m"),
    "no times": each_line(lambda line: re.sub(r"^2026-\S+( \d\d:\S+)? +", "", line)),
    "first character lost": lambda text: re.sub(r"^2", "", text),
    "boxed": lambda text: each_line(lambda line: f"│ {line:100} │")(wrapped(100)(text)),
    "wrapped at 80": wrapped(80),
    "wrapped at 110": wrapped(110),
    "in backticks": lambda text: f"`{text.rstrip()}`",
    "from a web page": lambda text: text.replace(" ", "\xa0"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


def printed(found):
    lines = [describe_outcome("f", outcome) for outcome in found.outcomes]
    return "\n".join(lines + [describe("f", finding.violation) for finding in found.findings])


def grave(found):
    return [f.violation.rule for f in found.findings if f.violation.level != "advice"]


def statuses(text):
    return [outcome.status for outcome in report(text).outcomes]


@pytest.mark.parametrize("case", FAILURES)
def test_the_cause_is_named_however_the_log_was_pasted(case):
    text, rule, words = FAILURES[case]
    for name, paste in PASTES.items():
        found = report(paste(text))
        assert grave(found) == [rule], name
        assert words in printed(found), name
        assert "hunter2" not in printed(found), name


@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_log_has_no_finding_however_it_was_pasted(case):
    for name, paste in PASTES.items():
        found = report(paste(HEALTHY[case]))
        assert (found.findings, found.unopened) == ([], []), name
        assert found.outcomes[-1].status == "ok", name


@pytest.mark.parametrize("width", [72, 80])
@pytest.mark.parametrize("case", ["desktop, version", "desktop, timeout", "claude code, lines"])
def test_lines_that_a_terminal_broke_are_rejoined(case, width):
    text, rule, words = FAILURES[case]
    found = report(broken(width)(text))
    assert (grave(found), words in printed(found)) == ([rule], True)


@pytest.mark.parametrize("case", ["desktop, noise", "vscode, slow", "claude code", "arrows"])
def test_a_healthy_log_stays_so_wherever_its_start_is_cut(case):
    text = HEALTHY[case]
    for start in range(0, text.rindex("\n", 0, len(text) // 2), 11):
        assert grave(report(text[start:])) == [], start


def test_the_evidence_is_quoted_with_its_line():
    [outcome] = report(FAILURES["desktop, crash"][0]).outcomes
    assert (outcome.status, outcome.reached, outcome.line) == ("failed", "INITIALIZING", 7)
    assert outcome.evidence[0] == Evidence(7, "LookupError: no recipe for rye")


def test_like_outcomes_are_counted_and_unlike_ones_are_not():
    found = report(FAILURES["desktop, crash"][0] * 3 + HEALTHY["desktop, noise"])
    assert [(each.status, each.count) for each in found.outcomes] == [("failed", 3), ("ok", 1)]
    assert [finding.count for finding in found.findings] == [3, 3]


def test_waiting_is_a_failure_only_when_it_is_long():
    assert statuses(VSCODE_START + editor(WAITING, second=10)) == ["unknown"]
    assert statuses(VSCODE_START + editor(WAITING, second=45)) == ["failed"]
    assert statuses(desktop(START + OPENING[:1] + QUIT)) == ["unknown"]
    assert statuses(desktop(START + OPENING[:1]) + desktop(QUIT, minute=2)) == ["failed"]


@pytest.mark.parametrize(("minute", "expected"), [(0, []), (1, ["host-timeout"])])
def test_a_summarised_cancel_is_a_timeout_only_after_the_hosts_limit(minute, expected):
    cancel = ("client", 'method="notifications/cancelled" params')
    text = desktop([*START, *OPENING, CALL]) + desktop([cancel], minute=minute)
    assert grave(report(text)) == expected


def test_a_server_that_exits_on_the_probe_and_is_started_again_has_not_failed():
    probe = ("client", modern(0, "server/discover"))
    assert grave(report(desktop([*START, probe, *DIED, *START, *OPENING]))) == []
    assert grave(report(desktop([*START, probe, *DIED]))) == ["server-exit"]


def test_a_connection_with_no_handshake_can_be_ok():
    steps = [("client", modern(0, "server/discover")), ("server", discovered(0))]
    [outcome] = report(desktop([*START, *steps, *CLOSE])).outcomes
    assert (outcome.status, "2026-07-28" in outcome.summary) == ("ok", True)


def test_stderr_that_two_programs_could_have_written_is_pinned_on_neither():
    text = f"{CODEX_LOG}(uv): KeyError: 'A'\n{CODEX_LOG}(node): TypeError: b\n{CODEX_CLOSE}"
    *programs, server = report(text).outcomes
    assert "does not hold the cause" in server.summary
    assert [each.evidence[0].text for each in programs] == ["KeyError: 'A'", "TypeError: b"]


@pytest.mark.parametrize("params", [[], None])
@pytest.mark.parametrize("answered", [None, 1])
def test_refusing_params_that_are_no_object_is_not_the_servers_fault(params, answered):
    odd = ("client", {**request(1, "tools/list"), "params": params})
    [finding] = report(trace([*OPENING, odd, ("server", error(answered, -32600))])).findings
    assert (finding.violation.by, finding.violation.line) == ("client", 4)
    assert report(trace([*OPENING, odd, LISTING[1]])).findings == []


def test_a_ping_whose_sender_was_guessed_accuses_nobody():
    ping = [("server", request(1, "ping")), ("client", result(1))]
    assert report(plain(OPENING + ping + LISTING)).findings == []


@pytest.mark.parametrize("is_filed_rightly", [True, False])
def test_inspectors_pairing_of_a_shared_id_is_put_right(is_filed_rightly):
    def entry(ms, origin, message, response=None):
        answer = {"response": response, "duration": 1} if response else {}
        time = f"2026-01-05T09:00:00.{ms:03}Z"
        return {"timestamp": time, "origin": origin, "message": message, **answer}

    answers = [("client", error(1, -32603)), ("server", result(1, tools=[]))]
    first, second = answers if is_filed_rightly else answers[::-1]
    export = [
        entry(0, *LISTING[0]),
        entry(1, "server", request(1, "roots/list"), first[1]),
        entry(5, *second),
    ]
    found = report(json.dumps(export))
    assert (found.findings, found.outcomes[0].status) == ([], "ok")


def test_a_bad_first_record_is_not_skipped():
    with pytest.raises(TraceError, match='line 1: a record needs "from"'):
        report(trace([("host", OPENING[0][1]), *OPENING[1:]]))


def test_a_wrapped_trace_is_refused_and_not_judged_in_part():
    with pytest.raises(TraceError, match="line 2: a record is one line"):
        report('{"open": true}\n' + wrapped(60)(trace(OPENING[:2])))


def test_notes_survive_being_written_as_a_trace(tmp_path):
    (tmp_path / "log").write_text(FAILURES["vscode, exit code"][0])
    text = "".join(json.dumps(record.to_json()) + "\n" for record in read(tmp_path / "log"))
    assert "exited with code 3" in report(text).outcomes[0].summary


def test_a_refusal_in_a_trace_is_a_finding_and_no_connection():
    refusal = {"verb": "POST", "status": 406, "rule": "http-accept-header", "cause": "No."}
    stored = {"from": "server", "refusal": refusal}
    found = report(json.dumps(stored))
    assert (grave(found), found.connections) == (["http-accept-header"], 0)
    assert "HTTP 406" in sequence_diagram([Record.from_json(stored)])


def test_the_diagram_ends_with_the_outcome(tmp_path):
    (tmp_path / "log").write_text(FAILURES["codex, no program"][0])
    assert "introuvable" in sequence_diagram(read(tmp_path / "log")).partition("FAILED")[2]


@pytest.mark.parametrize(
    ("lines", "decisive"),
    [
        (["TypeError: a", "    at f (a.js:1)", "  code: 'X',", "}", "Node.js v22"], "TypeError: a"),
        (["OSError: first", "During handling of it:", "KeyError: 2", "bye"], "KeyError: 2"),
        (
            ["npm error code E404", "npm error 404 Not Found", "npm error 404"],
            "npm error code E404",
        ),
        (["sh: oven: command not found", "WARNING: failed to tidy"], "sh: oven: command not found"),
    ],
)
def test_the_last_real_error_on_stderr(lines, decisive):
    stderr = Stderr()
    for number, line in enumerate(lines):
        stderr.add(Evidence(number, line))
    assert stderr.evidence()[0].text == decisive


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"spawn C:\My Apps\oven.exe ENOENT", r"spawn C:\My Apps\oven.exe ENOENT"),
        ("spawn /bin/oven -p hunter2 ENOENT", "spawn /bin/oven *** ENOENT"),
        ("Error: Command failed: oven hunter2", "Error: Command failed: oven ***"),
        ("bad --api-key hunter2 and DB=hunter2", "bad --api-key *** and DB=***"),
        ("no postgres://me:hunter2@db/x?p=hunter2", "no postgres://***@db/x?***"),
        ("KeyError: 'API_KEY'", "KeyError: 'API_KEY'"),
    ],
)
def test_a_quotation_hides_arguments_and_credentials(text, shown):
    assert quotable(text) == shown


def test_a_folder_gives_one_summary(tmp_path, capsys):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/a.log").write_text(FAILURES["cursor, no cause"][0])
    (tmp_path / "b.txt").write_text(HEALTHY["plain"])
    (tmp_path / "window.log").write_text("about something else\n")
    assert main(["check", str(tmp_path)]) == 1
    assert capsys.readouterr().out.splitlines()[-1] == (
        "in all, 2 files: 1 finding in 7 messages over 2 connections, 1 failed; "
        "skipped 1 file with nothing of MCP"
    )
    assert main(["check", "--json", "--ignore", "server-exit", str(tmp_path)]) == 0
    outcomes = json.loads(capsys.readouterr().out)["outcomes"]
    assert [(each["status"], each["rule"]) for each in outcomes] == [
        ("ok", None),
        ("failed", "server-exit"),
    ]


def test_the_format_can_be_named(tmp_path, capsys):
    (tmp_path / "log").write_text("[info] Discovered 2 tools\n" + plain(OPENING))
    for words, messages in (([], 0), (["--format", "jsonrpc"], 3)):
        main(["check", "--json", *words, str(tmp_path / "log")])
        assert json.loads(capsys.readouterr().out)["messages"] == messages


def test_a_log_can_come_on_stdin():
    text = FAILURES["desktop, crash"][0].encode("utf-16")
    done = subprocess.run([*MCPFSM, "check", "-"], input=text, capture_output=True)
    assert (done.returncode, done.stdout.startswith(b"<stdin>:7: failed")) == (1, True)


@needs_shared
@pytest.mark.parametrize("folder", ["log-cases", "log-cases/other-hosts"])
def test_the_labelled_logs(folder):
    for case in json.loads((SHARED / folder / "index.json").read_text("utf-8")):
        found = report((SHARED / folder / case["file"]).read_bytes())
        nobodys = [outcome.failure for outcome in found.outcomes if not outcome.is_side_known]
        musts = [f.violation for f in found.findings if f.violation.level == "must"]
        blamed = {violation.by for violation in musts if violation not in nobodys}
        assert case["innocent"] not in blamed, case["file"]
        assert bool(grave(found)) != case["healthy"], case["file"]
        assert case["healthy"] or re.search(case["evidence"], printed(found), re.I), case["file"]


def test_a_name_is_found_in_the_middle_of_a_translated_line():
    stop = editor("Discovered 2 tools", "Server oven wird beendet", "Verbindungsstatus: Beendet")
    [outcome] = report(GERMAN_START + stop).outcomes
    assert outcome.server == "oven"
    assert outcome.summary == "Reached READY, and was stopped by the host."


def test_an_answered_initialize_is_told_from_an_unanswered_one():
    [outcome] = report(plain(OPENING[:2])).outcomes
    assert "initialize was answered" in outcome.summary


def test_a_quoted_error_keeps_its_question_mark_and_loses_its_password():
    stderr = "Error: is the oven on with password: hunter2 set?\n"
    [outcome] = report(desktop(START + OPENING[:1]) + stderr + desktop(DIED)).outcomes
    assert outcome.summary.endswith("with password: *** set?")


def test_the_wrong_format_is_named_as_the_cause():
    with pytest.raises(TraceError, match="nothing of the format codex"):
        report(desktop(START + OPENING), format="codex")
