"""The general reading, of text whose form has no reader."""

import io
import json

import pytest

from mcpfsm.cli import main
from mcpfsm.trace import TraceError, read, reader
from tests.trace import hosts
from tests.trace.hosts import OPENING, VSCODE_START, http, report
from tests.trace.memory import bytes_held_by
from tests.trace.other_hosts import FAILURES, HEALTHY, UNRELATED, access, server_stderr
from tests.trace.test_outcomes import PASTES, grave, printed

SAVED = {name: paste for name, paste in PASTES.items() if "wrapped" not in name and name != "boxed"}


@pytest.mark.parametrize("case", FAILURES)
def test_the_cause_is_named(case):
    text, rule, words = FAILURES[case]
    for name, paste in SAVED.items():
        found = report(paste(text))
        assert (grave(found), words in printed(found)) == ([rule], True), (name, printed(found))
        assert "hunter2" not in printed(found), name


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_still_one_when_its_lines_were_wrapped(case):
    for name in PASTES.keys() - SAVED.keys():
        assert len(grave(report(PASTES[name](FAILURES[case][0])))) == 1, name


@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_log_is_no_failure(case):
    for name, paste in PASTES.items():
        found = report(paste(HEALTHY[case]))
        assert (found.findings, found.unopened) == ([], []), (name, printed(found))
        assert {outcome.status for outcome in found.outcomes} == {"ok"}, name


@pytest.mark.parametrize(
    "after", [[("POST /mcp", 404)], [("GET /mcp", 500)], [("POST /mcp", 200), ("GET /mcp", 404)]]
)
def test_a_deleted_session_excuses_only_the_404_of_its_stream(after):
    assert grave(report(access(("POST /mcp", 200), ("DELETE /mcp", 200), *after)))


def test_our_own_server_s_trouble_with_redis_is_not_an_unreachable_server():
    outage = "WARNING Redis is failing, so sessions get 503 for now: Connection refused.\n"
    assert not grave(report(access(("POST /mcp", 200)) + outage + "WARNING Redis is back.\n"))


@pytest.mark.parametrize("case", UNRELATED)
def test_text_about_something_else_is_refused(case):
    with pytest.raises(TraceError, match="no MCP traffic"):
        report(UNRELATED[case])


def checked(text, tmp_path, capsys, *flags):
    (tmp_path / "a.log").write_text(text, "utf-8")
    main(["check", *flags, str(tmp_path / "a.log")])
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "certainty", "by"),
    [
        (hosts.FAILURES["desktop, crash"][0], "certain", "server"),
        (FAILURES["a null id, at the opening"][0], "certain", "server"),
        (FAILURES["cut before the exit"][0], "likely", "server"),
        (FAILURES[".NET, exit"][0], "likely", "server"),
        (FAILURES["access, a wrong path"][0], "likely", "unknown"),
        (FAILURES["Java, timeout"][0], "likely", "unknown"),
        (FAILURES["a bare spawn error"][0], "possible", "unknown"),
    ],
)
def test_a_reading_says_how_sure_it_is_and_blames_on_evidence(
    text, certainty, by, tmp_path, capsys
):
    found = json.loads(checked(text, tmp_path, capsys, "--json"))
    assert [outcome["certainty"] for outcome in found["outcomes"]] == [certainty]
    assert [each["by"] for each in found["findings"] if each["level"] == "must"] == [by]
    assert (f"    {certainty}: " in checked(text, tmp_path, capsys)) == (certainty != "certain")


def test_in_a_folder_a_text_that_never_names_mcp_is_skipped(tmp_path, capsys):
    (tmp_path / "git.log").write_text("spawn git ENOENT\n")
    (tmp_path / "oven.log").write_text(HEALTHY["a retry"])
    assert main(["check", str(tmp_path)]) == 0
    assert "skipped 1 file" in capsys.readouterr().out


def test_the_decisive_line_is_quoted_whole():
    line = f"MCP startup failed: {'in a::long::Type, ' * 50}the door is open"
    [outcome] = report(line).outcomes
    assert [each.text for each in outcome.evidence] == [line]


def test_an_error_that_the_server_outlives_is_not_fatal():
    text = VSCODE_START + server_stderr("Error: no cache", "Oven is running on stdio")
    assert [outcome.status for outcome in report(text).outcomes] == ["unknown"]


@pytest.mark.parametrize(
    "error", ["HttpError: status code 404", "Error: unsupported protocol version '770'"]
)
def test_a_running_server_outlives_the_errors_of_its_own_work(error):
    found = report(f"Oven MCP server running on stdio\n{error}\n")
    assert [outcome.status for outcome in found.outcomes] == ["unknown"]


def test_messages_belong_to_the_server_that_their_line_names():
    lines = [f"[MCP][{name}] {json.dumps(message)}\n" for _, message in OPENING for name in "ab"]
    found = report("".join(lines) + "[MCP][a] Connection failed: socket hang up\n")
    assert {each.server: each.status for each in found.outcomes} == {"a": "failed", "b": "ok"}


def test_a_shell_prompt_is_not_taken_for_stderr():
    [outcome] = report("~ % bake\nMCP error -32000: Connection closed\n").outcomes
    assert [each.line for each in outcome.evidence] == [2]


def test_a_request_before_the_handshake_has_its_own_fix():
    [outcome] = report("WARNING Received request before initialization was complete\n").outcomes
    assert "notifications/initialized" in outcome.failure.fix


def test_the_endpoint_event_names_the_transport_and_is_no_fault():
    stream = "event: endpoint\ndata: /messages?sessionId=hunter2\n"
    for text in (stream, http(None, 200, verb="GET") + stream):
        found = report(text)
        assert (found.findings, "HTTP+SSE" in printed(found)) == ([], True)


def test_a_failure_is_found_far_into_a_log():
    noise = "2026-01-05T09:00:00Z ERROR [updater] fetch failed\n" * 2000
    [outcome] = report(noise + FAILURES["among other things"][0] + noise).outcomes
    assert (outcome.line, outcome.failure.rule) == (2002, "host-timeout")


def test_memory_is_flat_however_many_servers_and_tags_a_text_has(monkeypatch):
    monkeypatch.setattr("mcpfsm.trace.formats.text._MOST_NAMES", 50)
    line = "[t{0}] Failed to connect to MCP server 's{0}'\nthe door cannot open\n"
    records = read(io.BytesIO("".join(map(line.format, range(1201))).encode()))
    held = []
    for number in (301, 1201):  # Nearer the end, the reader's look-ahead empties and hides growth.
        next(record for record in records if record.line == number)
        held.append(bytes_held_by(records))
    assert held[0] > 100_000
    assert abs(held[1] - held[0]) < 10_000


def test_a_line_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(reader, "_LONGEST_LINE", 100)
    with pytest.raises(TraceError, match="line 2: a line has at most 100"):
        report("mcp\n" + "x" * 1000)
