"""The pages in headless Chromium. `make test-browser` runs this, and `make test` does not."""

import pytest

from mcpfsm import Level, Lifecycle
from mcpfsm.diagram import machine_diagram, state_diagram, trace_page
from mcpfsm.trace import read
from mcpfsm.verify import Finding, Report
from tests.diagram.chromium import COMPLAINTS, PROGRAM, Chromium
from tests.diagram.test_player import OPENING, records
from tests.wire import ROOT, log, request, result

SCREENSHOTS = ROOT / ".tools/screenshots"
MARKUP = "</script><!--<img src=x onerror=alert(1)>$title"
LIT = "[...document.querySelectorAll('[data-picture]:not([hidden]) .lit')].map(e => e.dataset.key)"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    assert PROGRAM, "These tests need chromium on PATH."
    browser = Chromium(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def opened(chromium, tmp_path):
    """Opens a page, and in the end holds it to having run cleanly and fetched nothing."""

    def open_page(page):
        (tmp_path / "page.html").write_text(page, "utf-8")
        chromium.open(tmp_path / "page.html")
        return chromium

    yield open_page
    assert chromium.seen(*COMPLAINTS) == []
    fetched = [each["request"]["url"] for each in chromium.seen("Network.requestWillBeSent")]
    assert fetched == [(tmp_path / "page.html").as_uri()]


def look_in_each_window(page, name):
    SCREENSHOTS.mkdir(parents=True, exist_ok=True)
    papers = set()
    for scheme, width in (("light", 1280), ("dark", 1280), ("light", 380)):
        page.window(width=width, scheme=scheme)
        page.photograph(SCREENSHOTS / f"{name}-{scheme}-{width}.png")
        papers.add(page.run("getComputedStyle(document.body).backgroundColor"))
        assert page.run("document.documentElement.scrollWidth") <= width
    assert len(papers) == 2


def test_the_machine_is_explored_by_keyboard(opened):
    lifecycle = Lifecycle()

    @lifecycle.guard("tools/call")
    def quota(session, message):
        """Ten calls a day."""

    page = opened(state_diagram("html", lifecycle=lifecycle))
    assert "initialize-first" in page.text("#details").partition("REFUSED")[2]
    assert "quota" not in page.text("#details")
    page.press("Tab", "Tab", "Enter")
    assert page.run(LIT) == [page.text("h2")] == ["DISCONNECTED → INITIALIZING"]
    page.press(*["Tab"] * 8, "Enter")
    assert page.run(LIT) == ["READY"]
    page.run("document.querySelector('details:has(.yours)').open = true")
    assert "Ten calls a day." in page.text(".rule.yours")
    assert "/2025-11-25/" in page.run("document.querySelector('.rule a').href")
    look_in_each_window(page, "machine")
    page.choose("revision", 4)
    assert page.run(LIT) == ["DISCONNECTED"]
    assert "input_required" in page.text("#details")


def test_another_machine_has_a_page_too(opened):
    page = opened(machine_diagram("task", "html"))
    assert "to cancelled" in page.text("#details")
    look_in_each_window(page, "task")


def test_a_trace_is_stepped_through(opened):
    trace = read(ROOT / "examples/forgetful_client.jsonl")
    page = opened(trace_page(trace, title="forgetful_client.jsonl"))
    assert page.run(LIT) == ["DISCONNECTED → INITIALIZING", "INITIALIZING"]
    assert "OPEN REQUESTS: 1" in page.text("#details")
    page.press("ArrowDown")
    assert "OPEN REQUESTS: NONE" in page.text("#details")
    assert '"serverInfo"' in page.text("#details pre")
    page.press("n", "n")
    assert page.run(LIT) == ["open → SHUTDOWN", "SHUTDOWN"]
    assert "send-initialized" in page.text(".rule.must")
    look_in_each_window(page, "trace")
    page.press("p")
    assert page.text("h2") == "tools/list (id 1)"


def test_a_long_trace_has_few_rows_and_a_peers_text_stays_text(opened):
    pings = [(("client", request(n, "ping")), ("server", result(n))) for n in range(1, 5001)]
    long = records(*OPENING, *(step for pair in pings for step in pair), ("server", log("info")))
    other = records(("client", request(1, MARKUP)), ("server", MARKUP), session=MARKUP)
    page = opened(trace_page(long + other, title=MARKUP))
    page.press("n")
    assert page.text("[aria-selected=true]").endswith("notifications/message")
    assert page.text("#count").startswith("10004 of")
    assert page.run("document.querySelectorAll('.row').length") < 40
    look_in_each_window(page, "long")
    page.choose("connection", 2)
    assert page.text("#count").startswith("1 of 3,")
    assert (page.text("h1"), page.text("h2")) == (MARKUP, f"{MARKUP} (id 1)")
    assert page.run("document.images.length") == 0


def test_a_report_plays_each_finding(opened):
    replays = sorted(ROOT.glob("docs/replays/python-1/c[ar]*.jsonl"))
    findings = [
        Finding(path.stem, Level.MUST, MARKUP, "", "", [each.to_json() for each in read(path)])
        for path in replays
    ]
    page = opened(Report(findings=findings, server="oven 1").to_html())
    assert page.text("#summary summary") == "Findings: 2 must."
    assert "cancel-stop" in page.text(".rule")
    page.choose("run", 1)
    assert "crash" in page.text(".rule")
    assert MARKUP in page.text(".rule")
    look_in_each_window(page, "report")


def test_a_clean_report_is_its_summary(opened):
    page = opened(Report(server="oven 1").to_html())
    assert "oven 1 was seen in no revision" in page.text("#summary pre")
