import re
import shutil
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diagrams.generate import ROOT, text_files
from mcpfsm import (
    VERSIONS,
    ConnectionState,
    Lifecycle,
    Method,
    ServerConfig,
    ServerDispatcher,
    Side,
    TaskLifecycle,
    Workflow,
)
from mcpfsm.cli import main
from mcpfsm.core.table import DISCONNECTED, INITIALIZING, READY
from mcpfsm.diagram import (
    GraphvizError,
    machine_diagram,
    render,
    sequence_diagram,
    state_diagram,
)
from mcpfsm.diagram.cases import cases_in
from mcpfsm.diagram.lifecycle import lifecycle_graph
from mcpfsm.diagram.machines import TABLES
from mcpfsm.trace import Record
from tests.wire import INITIALIZED, R1, R4, R5, agreed, initialize, log, request, sent

SHOP = """
import mcpfsm
print("starting")
lifecycle = mcpfsm.Lifecycle()
@lifecycle.guard("initialize")
def members_only(session, message): pass
def has_items(event): return True
orders = mcpfsm.Workflow("order", states=["open", "paid"], initial="open", per="principal",
    transitions=[["add", "open", None], ["pay", "open", "paid", has_items]])
unfinished = mcpfsm.Workflow("u", states=["a", "b"], initial="a", per="principal")
"""


def texts_in(svg):
    return [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_the_generated_files_are_current():
    files = text_files()
    for path, text in files.items():
        assert path.read_text("utf-8") == text, f"{path.name} is stale: run `make diagrams`"
    assert {*ROOT.glob("diagrams/*.svg")} <= {*files}


@pytest.mark.parametrize("name", TABLES)
def test_a_small_machines_picture_has_each_row_that_does_something(name):
    rows, text = TABLES[name].rows, machine_diagram(name)
    drawn = {
        (state, *label.partition(" / ")[::2], destination)
        for source, destination, labels in re.findall(r"(\w+) --> (\w+): (.+)", text)
        for label in labels.split("<br>")
        for state in ({state for state, _ in rows} if source == "any" else [source])
    }
    assert drawn == {
        (state, given, effect or "", destination)
        for (state, given), (effect, destination) in rows.items()
        if effect or destination != state
    }


def test_the_overview_is_the_lifecycle():
    assert set(re.findall(r"(\w+) --> (\w+): (\w+)", state_diagram())) == {
        ("DISCONNECTED", "INITIALIZING", "initialize"),
        ("INITIALIZING", "DISCONNECTED", "reject"),
        ("INITIALIZING", "READY", "initialized"),
        ("READY", "READY", "operate"),
        ("DISCONNECTED", "DISCONNECTED", "operate"),
        ("open", "SHUTDOWN", "shutdown"),
        ("SHUTDOWN", "CLOSED", "close"),
    }


@pytest.mark.parametrize("format", ["mermaid", "dot", "svg"])
def test_a_revision_shows_only_its_own(format):
    oldest, newest = (state_diagram(format, detailed=True, revision=r) for r in (R1, R5))
    assert ("send-initialized" in oldest, "input_required" in oldest) == (True, False)
    assert ("READY" in newest, "input_required" in newest) == (False, True)


@pytest.mark.parametrize("revision", VERSIONS[:-1])
@pytest.mark.parametrize("state", [DISCONNECTED, INITIALIZING, READY])
@pytest.mark.parametrize("method", ["ping", "tools/list"])
def test_what_is_drawn_as_refused_is_what_a_server_refuses(revision, state, method):
    server = ServerDispatcher(ServerConfig("s", "1", {"tools": {}}))
    for message in [initialize(0, revision), INITIALIZED][: list(ConnectionState).index(state)]:
        server.receive(message)
    server.receive(request(7, method))
    refusals = [each["error"]["data"]["rule"] for each in sent(server) if "error" in each]
    cases = cases_in(state, revision)
    case = next(each for each in cases if (each.sender, each.method) == ("client", method))
    assert ([case.stopped_by.id] if case.stopped_by else []) == refusals


def test_each_faulty_example_of_2026_breaks_the_rule_that_it_is_meant_to():
    assert [case.stopped_by.id for case in cases_in(DISCONNECTED, R5) if case.stopped_by] == [
        *("request-meta", "version-reject", "initialize-hint", "method-known"),
        *("mrtr-declared", "log-opt-in", "listen-id", "direction"),
    ]


@pytest.mark.parametrize(
    ("method", "revision", "places"),
    [
        ("tools/call", R4, ["READY"]),
        ("tools/call", R5, ["DISCONNECTED"]),
        ("ping", R4, ["DISCONNECTED", "INITIALIZING", "READY"]),
        ("ping", R5, []),
        ("initialize", R4, ["DISCONNECTED → INITIALIZING"]),
        ("initialize", R5, ["DISCONNECTED"]),
        ("subscriptions/listen", R4, ["READY"]),
    ],
)
def test_a_guard_is_marked_only_where_it_is_asked(method, revision, places):
    lifecycle = Lifecycle()

    @lifecycle.guard(method)
    def quota(session, message): ...

    graph = lifecycle_graph(lifecycle, revision)
    parts = {node.name: node for node in graph.nodes} | {each.key: each for each in graph.arrows}
    assert [key for key, part in parts.items() if "quota" in str(part.lines)] == places
    assert f"quota on {method}" in texts_in(lifecycle._repr_svg_()) or not places


def test_a_users_machines_are_drawn_from_the_command_line(tmp_path, capfd):
    (shop := tmp_path / "shop.py").write_text(SHOP)

    def drawn(*words, status=0):
        assert main(["diagram", *words]) == status
        return capfd.readouterr()[bool(status)]

    assert drawn("--lifecycle", str(shop)).startswith("stateDiagram")
    assert "members-only on initialize" in drawn("--lifecycle", str(shop))
    assert "members-only" not in state_diagram(detailed=True)
    orders = drawn("--machine", f"{shop}:orders")
    assert "open --> open: add\n" in orders
    assert "open --> paid: pay<br><b>◆ if has_items</b>" in orders
    assert "input_required" in drawn("--machine", "task")
    assert "no tool leads" in drawn("--machine", f"{shop}:unfinished", status=2)
    assert "Did you mean 'task'" in drawn("--machine", "tasks", status=2)
    assert "--revision is for" in drawn("--machine", "task", "--revision", R4, status=2)


def test_machines_show_themselves_in_a_notebook():
    steps = [["log_in", "out", "in"]]
    login = Workflow("l", states=["out", "in"], initial="out", per="principal", transitions=steps)
    assert {"out", "in", "log_in"} <= {*texts_in(login._repr_svg_())}
    assert "input_required" in texts_in(TaskLifecycle()._repr_svg_())


@pytest.mark.parametrize("name", ["acme/q&a", 'a<b>;"c":\\N', "note", "DIRECTION LR", "a\nb"])
def test_a_users_names_stay_inside_their_labels(name):
    lifecycle = Lifecycle()

    @lifecycle.guard(Method(name))
    def quota(session, message): ...

    steps = [[name, "a", name]]
    workflow = Workflow(name, states=["a", name], initial="a", per="principal", transitions=steps)
    shown = name.replace("\n", "\\n")
    for machine in (lifecycle, workflow):
        assert any(text.endswith(shown) for text in texts_in(machine_diagram(machine, "svg")))
        if shutil.which("dot"):
            texts = texts_in(render(machine_diagram(machine, "dot")))
            assert any(text.strip().endswith(shown) for text in texts)
        for line in machine_diagram(machine).splitlines():
            label = re.sub(r"#\d+;|</?br?>", "", line.partition(": ")[2])
            assert not re.search(r'(?i)[;:<>&"]|direction ', label)
    assert "a --> state1: " in machine_diagram(workflow)


def test_a_live_state_is_highlighted():
    dispatcher = ServerDispatcher(ServerConfig("s", "1"))
    dispatcher.receive(initialize())
    assert "class INITIALIZING current" in state_diagram(highlight=dispatcher.state)
    assert state_diagram("dot", highlight=ConnectionState.READY) != state_diagram("dot")


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_rendering():
    assert render(state_diagram("dot", detailed=True), "png").startswith(b"\x89PNG")
    assert b"INITIALIZING" in render(state_diagram("dot"))


def test_missing_graphviz_is_explained(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(GraphvizError, match="install graphviz"):
        render(state_diagram("dot"))


def session(*steps):
    return [Record("message", Side(sender), message) for sender, message in steps]


def test_a_sequence_has_bands_findings_and_a_limit():
    opening = ("client", initialize()), ("server", agreed()), ("client", INITIALIZED)
    text = sequence_diagram(session(*opening, *[("server", log("info"))] * 3), limit=5)
    assert re.findall(r"Note left of C: (\w+)", text) == ["INITIALIZING", "READY"]
    assert text.count("MUST declare-capability") == 1
    assert "1 more records, with 1 violations" in text
    assert len(re.findall(r"^ +rect ", text, re.M)) == len(re.findall(r"^ +end$", text, re.M))


HOSTILE = st.lists(
    st.sampled_from(
        ["\n", "\r", ";", "#", "<b>", "%%", "$$", "```", "end", ":", "\u2028", "\ud83d"]
    )
    | st.integers(0, 0x7F).map(chr)
    | st.integers(0, 0x10FFFF).map(chr),
    max_size=6,
).map("".join)
LINE = re.compile(
    r"sequenceDiagram|participant \w as \w+|rect rgb\([\d, ]+\)|end"
    r"|(Note (over C,S|left of C)|[CS](->>|-->>|-\)|-x)[CS]): ([\w /.,()=\[\]✓✕◆≠→-]|#\d+;|<br>)+",
    re.ASCII,
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(HOSTILE)
def test_a_peers_text_stays_inside_its_label(text):
    records = session(("client", request(text, text)), ("server", text))
    for record in records:
        record.server = text
    for line in sequence_diagram(records).splitlines():
        assert LINE.fullmatch(line.lstrip())
    assert len(texts_in(sequence_diagram(records, format="svg"))) >= 4


def test_a_sequence_as_svg_has_the_messages_and_the_findings():
    records = session(("client", initialize()), ("server", agreed()), ("server", log("info")))
    texts = texts_in(sequence_diagram(records, format="svg"))
    assert {"INITIALIZING", "initialize (id 0)", "result (id 0)"} <= {*texts}
    assert any(text.startswith("MUST declare-capability") for text in texts)
