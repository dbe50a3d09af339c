"""What Python works out for the page. `browser.py` tests what the page makes of it."""

import html
import json
import re

from mcpfsm import Level, Side
from mcpfsm.diagram import trace_page
from mcpfsm.trace import Record, read
from mcpfsm.verify import Finding, Report
from tests.wire import INITIALIZED, ROOT, agreed, cancel, initialize, request, result

OPENING = [("client", initialize()), ("server", agreed()), ("client", INITIALIZED)]


def records(*steps, session=None):
    return [Record("message", Side(by), message, session=session) for by, message in steps]


def runs_in(page):
    return json.loads(re.search(r'type="application/json">(.*)</script>', page)[1])["runs"]


def test_each_step_has_its_state_its_arrow_and_its_findings():
    [run] = runs_in(trace_page(read(ROOT / "examples/forgetful_client.jsonl")))
    assert [(s["state"], s.get("arrow"), len(s["findings"])) for s in run["steps"]] == [
        ("INITIALIZING", "DISCONNECTED → INITIALIZING", 0),
        ("INITIALIZING", None, 0),
        ("INITIALIZING", None, 1),
        ("INITIALIZING", None, 0),
        ("SHUTDOWN", "open → SHUTDOWN", 1),
        ("CLOSED", "SHUTDOWN → CLOSED", 0),
        ("CLOSED", None, 1),
    ]


def test_a_request_is_open_until_its_own_answer_or_its_cancel():
    calls = [request(1, "ping"), request("1", "ping"), request(2, "ping")]
    steps = [("client", calls), ("server", request(1, "ping")), ("server", result(1))]
    [run] = runs_in(trace_page(records(*OPENING, *steps, ("client", cancel(2)))))
    opened = [each for step in run["steps"] for each in step["opens"]]
    assert [each["until"] for each in opened] == [1, 5, None, 6, None]


def test_connections_keep_the_order_of_the_file():
    both = zip(records(*OPENING, session="a"), records(*OPENING, session="b"), strict=True)
    [run] = runs_in(trace_page(record for pair in both for record in pair))
    messages = [step for step in run["steps"] if step["stroke"] != "outcome"]
    assert [step["connection"] for step in messages] == [0, 1] * 3


def test_a_logs_own_lines_are_steps_too():
    [run] = runs_in(trace_page(read(ROOT / "examples/crashed_server.log")))
    assert "stderr: KeyError: 'WEATHER_REGION'" in [step["label"] for step in run["steps"]]


def test_what_is_left_out_is_said():
    deep = json.loads("[" * 600 + "]" * 600)
    steps = [("client", request(1, "ping", a=deep)), ("client", request(2, "ping", a="x " * 20000))]
    [run] = runs_in(trace_page(records(*OPENING, *steps, ("server", "text")), limit=5))
    assert all(len(step["text"]) < 21_000 for step in run["steps"])
    assert run["steps"][4]["text"].endswith("more characters)")
    assert run["omission"] == "1 more records, with 1 violations"


def test_secrets_are_masked_wherever_they_stand():
    secret = "hunter2-0001"
    url = f"https://ada:{secret}@example.com"
    call = request(url, "ping", password=secret, list=[url], **{url: 1})
    page = trace_page(records(("client", call), session=secret), title=url)
    assert "example.com" in page
    assert secret not in page


def test_a_report_opens_each_trace_at_its_finding():
    trace = [record.to_json() for record in records(*OPENING)]
    found = [
        Finding("hang", Level.MUST, "It hung.", "", "", trace, step=1, stderr="TOKEN=hunter2"),
        Finding("crash", Level.MUST, "It died.", "", "", []),
    ]
    frame = Report(findings=found)._repr_html_()
    hang, crash = runs_in(html.unescape(re.search('srcdoc="([^"]*)"', frame)[1]))
    assert hang["steps"][hang["start"]]["findings"][0]["reason"] == "It hung."
    assert (hang["start"], crash["steps"]) == (1, [])
    assert "TOKEN=***" in hang["finding"]["facts"]
