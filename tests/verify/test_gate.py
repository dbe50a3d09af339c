"""What fails a run and what does not, and which tools it calls."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import rule

from mcpfsm import Level, Side, Workflow
from mcpfsm.aio import Server
from mcpfsm.monitor.rules import ALL_RULES
from mcpfsm.verify import ClientMachine, replay, verify
from mcpfsm.verify.reports.junit import junit
from mcpfsm.verify.reports.sdk_faults import sdks_with
from tests.verify.targets import Handler, above_advice
from tests.verify.test_in_process import loop, search

pytestmark = pytest.mark.usefixtures("virtual_time")

DOCS = Path(__file__).parents[2] / "docs"
OLD = "2025-11-25"


def plain(react=lambda message, seen: None, *, version=OLD, tools=(), starts=None):
    """A server of one revision. `react` may return an error code, or "ignore"."""

    def answer(message, seen):
        method = message["method"]
        results = {
            "initialize": {"protocolVersion": version, "capabilities": {"tools": {}}},
            "tools/list": {"tools": list(tools)},
            "tools/call": {"content": []},
            "ping": {},
        }
        results["initialize"]["serverInfo"] = {"name": "plain", "version": "1"}
        code = react(message, seen) or (method not in results and -32601)
        seen.append(method)
        body = {"error": {"code": code, "message": "No"}} if code else {"result": results[method]}
        return code != "ignore" and json.dumps({"jsonrpc": "2.0", "id": message["id"], **body})

    def connect():
        pending, seen = bytearray(), []
        if starts is not None:
            starts.append(seen)

        def feed(data):
            *lines, pending[:] = (pending + data).split(b"\n")
            requests = filter(None, map(request_in, lines))
            return "".join(f"{a}\n" for m in requests if (a := answer(m, seen))).encode()

        return feed

    return connect


def request_in(line):
    try:
        message = json.loads(line)
        is_request = isinstance(message["method"], str) and type(message["id"]) in (int, str)
    except (ValueError, LookupError, TypeError):
        return None
    return message if is_request else None


def at_first(method, reaction):
    return lambda message, seen: not seen and message["method"] == method and reaction()


@pytest.mark.parametrize(
    ("react", "broken", "who"),
    [
        (at_first("server/discover", lambda: 1 / 0), "crash", "official Python"),
        (at_first("server/discover", lambda: "ignore"), "hang", "official Python"),
        (at_first("ping", lambda: 1 / 0), "crash", "pings first"),
        (at_first("ping", lambda: "ignore"), "hang", "pings first"),
        (lambda _, seen: seen[:1] == ["server/discover"] and -1, "initialize-served", "Python"),
    ],
)
@pytest.mark.usefixtures("no_load")
def test_what_a_client_opens_with_excuses_no_harm(react, broken, who):
    [finding] = above_advice(search(plain(react), 0, fixed_pass=True))
    assert (finding.rule, finding.level) == (broken, "must")
    assert who in finding.message
    assert [each.rule for each in replay(plain(react), finding.trace).failing()] == [broken]


@pytest.mark.usefixtures("no_load")
def test_a_hang_at_an_early_ping_hides_no_other():
    def react(message, seen):
        is_early = message["method"] == "ping" and "initialize" not in seen
        return (is_early or message["id"] == 0) and "ignore"

    found = search(plain(react), 0, fixed_pass=True).findings
    hangs = [each for f in found for each in (f, *f.related) if each.rule == "hang"]
    assert sorted("pings first" in each.message for each in hangs) == [False, True]


def test_refusing_the_newest_revision_takes_a_counter_offer():
    def react(message, seen):
        is_offer = message["method"] == "initialize"
        return is_offer and message["params"].get("protocolVersion") != "2024-11-05" and -32600

    [finding] = above_advice(search(plain(react, version="2024-11-05"), 0))
    assert (finding.rule, finding.level) == ("initialize-served", "must")
    assert above_advice(search(plain(version="2024-11-05"), 0)) == []


@pytest.mark.usefixtures("no_load")
def test_a_fault_of_the_sdks_fails_only_a_strict_run():
    report = search(plain(version="2025-03-26"), 0, fixed_pass=True)
    [finding] = above_advice(report)
    assert (finding.rule, finding.level) == ("batch-receive", "must")
    assert "mcp 2.4.1" in str(finding)
    report.check()
    with pytest.raises(AssertionError, match="batch-receive"):
        report.check(strict=True)
    for strict in (False, True):
        suite = ElementTree.fromstring(junit(report, Level.MUST, str, strict=strict))[0]
        assert (suite.get("failures"), suite.get("errors")) == (str(int(strict)), "0")


@pytest.mark.parametrize(
    ("page", "by"), [("verify-sdks.md", "server"), ("verify-client.md", "client")]
)
def test_the_list_of_the_sdks_faults_is_what_was_recorded(page, by):
    rows = (line.split("|") for line in (DOCS / page).read_text("utf-8").splitlines())
    recorded, listed = {}, {}
    for _, peer, *cells in (row for row in rows if len(row) == 5 and "replays/" in row[2]):
        name = peer.replace("`", "").replace("(Python)", "").strip()
        for link in (each.partition(")")[0] for cell in cells for each in cell.split("](")[1:]):
            if link.endswith(".jsonl") and not name.startswith("server-"):  # Those are no SDKs.
                trace = list(map(json.loads, (DOCS / link).read_text("utf-8").splitlines()))
                broken = trace[0]["verify"]["rule"]
                recorded.setdefault(broken, set()).add(name)
                listed.setdefault(broken, set()).update(
                    sdks_with(ALL_RULES[broken], Side(by), trace)
                )
    spared = {"batch-receive"} | ({"version-reject", "declare-capability"} & recorded.keys())
    assert {broken: sdks for broken, sdks in listed.items() if sdks} == {
        broken: recorded[broken] for broken in spared
    }


def test_an_unknown_version_that_is_served_at_once_is_no_fault_of_an_sdk():
    text = (DOCS / "replays/typescript-2/version-reject.jsonl").read_text("utf-8")
    opening, _, _, *last = map(json.loads, text.splitlines())
    assert sdks_with(ALL_RULES["version-reject"], Side.SERVER, [opening, *last]) == ()


@pytest.mark.parametrize("peer", ["python-1", "python-1-http"])
def test_only_the_sdks_own_undeclared_log_is_a_fault_of_the_sdk(peer):
    text = (DOCS / f"replays/{peer}/declare-capability.jsonl").read_text("utf-8")
    trace, rule = list(map(json.loads, text.splitlines())), ALL_RULES["declare-capability"]
    assert sdks_with(rule, Side.SERVER, trace) == ("mcp 1.30.0",)
    trace[-1]["message"]["params"]["logger"] = "a tool"
    assert sdks_with(rule, Side.SERVER, trace) == ()


@pytest.fixture
def slow_to_start(virtual_time):
    def connect():
        virtual_time.clock.now += 20
        return plain()()

    return connect


def test_a_run_that_is_cut_short_does_not_pass(slow_to_start):
    report = verify(slow_to_start, budget=60)
    assert report.failing() == []
    with pytest.raises(AssertionError, match="Cut short"):
        report.check()
    assert (
        ElementTree.fromstring(junit(report, Level.MUST, str, strict=False))[0].get("errors") == "1"
    )


@pytest.mark.usefixtures("no_load")
def test_with_no_budget_the_fixed_pass_is_finished(slow_to_start):
    report = verify(slow_to_start)
    assert report.seconds > 100
    assert "early-service" in report.judged
    report.check()


def test_a_crash_at_the_longest_line_fails_a_server_with_no_call():
    dies = plain(lambda message, _: len(str(message)) > 1_000_000 and 1 / 0)
    assert [each.rule for each in search(dies, 0, fixed_pass=True).failing()] == ["crash"]


def test_the_fixed_pass_takes_few_starts():
    report = search(loop(), 0, fixed_pass=True, ignore=ALL_RULES)
    assert len(report.versions) == 5
    assert report.connections <= 10


def test_what_does_not_apply_is_told_from_what_went_unjudged():
    report = search(plain(tools=[tool("look")]), 0)
    assert {"http-origin", "task-created"} <= report.not_applicable.keys()
    assert "cancel-stop" in report.not_judged
    assert report.not_judged.keys().isdisjoint(report.not_applicable)
    assert "No tool was run" in report.summary()
    assert "No tool" not in search(plain(tools=[tool("look")]), 0, calls={"look": {}}).summary()


def tool(name, hint=None, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": hint}}


def test_read_only_tools_are_called_with_arguments_that_fit_and_lead_nowhere():
    pytest.importorskip("hypothesis_jsonschema", reason="needs hypothesis-jsonschema")
    url, count = {"type": "string", "format": "uri"}, {"type": "integer", "minimum": 3}
    tools = [
        *(tool("fetch", True, url=url), tool("wait", True, seconds={"type": "number"})),
        *(tool("count", True, n=count), tool("broken", True, x={"$ref": "#/none"})),
        *(tool("delete", False), tool("unmarked"), tool("quoted", "true")),
    ]
    calls = {}

    def note(message, seen):
        if message["method"] == "tools/call":
            calls.setdefault(message["params"]["name"], []).append(message["params"]["arguments"])

    report = search(plain(note, tools=tools), 1, call_read_only=True)
    assert sorted(calls) == report.tools_run == ["count", "fetch", "wait"]
    assert {each["url"] for each in calls["fetch"]} == {"https://mcpfsm.invalid/"}
    assert all(abs(each["seconds"]) <= 1 for each in calls["wait"])
    assert {each["n"] for each in calls["count"]} == {3}
    assert report.warnings == ['No arguments fit the schema of "broken". Use --call.']


@pytest.mark.parametrize("allowed", [["open", "add", "pay", "ship"], ["open", "add"]])
@pytest.mark.usefixtures("no_load")
def test_a_workflow_is_walked_with_the_tools_that_are_allowed(allowed):
    has_items = lambda event: bool(event.model.data)  # noqa: E731
    edges = [
        {"trigger": "add", "source": "new", "dest": None},
        {"trigger": "pay", "source": "new", "dest": "paid", "conditions": has_items},
        {"trigger": "ship", "source": "paid", "dest": "sent"},
    ]
    states = {"states": ["new", "paid", "sent"], "initial": "new", "transitions": edges}
    orders = Workflow("order", opened_by="open", handle="id", **states)
    server, ran, refused = Server("shop", "1", workflows=[orders]), set(), set()

    @server.handler("tools/call")
    async def call_tool(call):
        ran.add(call.params["name"])
        if call.params["name"] == "add":
            call.workflow.data["item"] = 1
        return {"content": [], "structuredContent": {"id": call.workflow.id}}

    @server.middleware
    async def note_refusal(call, call_next):
        result = await call_next(call)
        if state := result.get("_meta", {}).get("mcpfsm/workflow", {}).get("state"):
            refused.add((state, call.params["name"]))
        return result

    report = verify(server, calls=dict.fromkeys(allowed, {}), budget=0, timeout=60)  # noqa: RUF024
    assert above_advice(report) == []
    assert ran == set(allowed)
    forbidden = {("new", "ship"), ("paid", "add"), ("paid", "pay")}
    forbidden |= {("sent", name) for name in allowed[1:]}
    assert refused >= forbidden if "pay" in allowed else refused == set()


def test_an_assertion_that_takes_four_calls_shrinks_to_four():
    class Counting(ClientMachine):
        total = 0

        @rule(amount=st.integers(0, 9))
        def add(self, amount):
            self.total += bool(self.request("acme/add", {"amount": amount}))
            assert self.total < 4

    [finding] = search(loop(), 8, machine=Counting).findings
    assert str(finding.trace).count("acme/add") == 4


@pytest.mark.parametrize("fatal", ["DELETE", "POST"])
def test_a_server_that_is_gone_from_its_url_has_crashed(virtual_time, fatal):
    class Mortal(Handler):
        def do_POST(self):
            if fatal == "POST" and b"mcpfsm/unknown" in self.body:
                virtual_time.on_connect = None
            else:
                self.reply(plain()()(self.body + b"\n"))

        def do_DELETE(self):
            if fatal == "DELETE":
                virtual_time.on_connect = None
            self.reply(b"")

        def reply(self, body):
            headers = {"Content-Type": "application/json", "Mcp-Session-Id": "a"}
            self.send(200 if body else 202, headers, body)

    report = search(virtual_time.serve(Mortal().serve), 0, fixed_pass=True)
    assert [each.level for each in report.findings if each.rule == "crash"] == ["must"]
