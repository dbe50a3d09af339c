import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagrams.generate import ROOT, TABLES, text_files
from mcpfsm import ConnectionState, ServerConfig, ServerDispatcher, Side
from mcpfsm.diagram import GraphvizError, render, sequence_diagram, state_diagram
from mcpfsm.trace import Record
from tests.wire import INITIALIZED, MCPFSM, R1, R5, agreed, initialize, log, request


def test_the_generated_files_are_current():
    for path, text in text_files().items():
        assert path.read_text() == text, f"{path.name} is stale: run `make diagrams`"
        if path.suffix == ".dot":
            drawn = path.with_suffix(".svg").read_text().replace("&#45;", "-")
            words = r"[a-z]+(?:-[a-z]+)+"
            assert set(re.findall(words, text)) <= set(re.findall(words, drawn))
    assert "diagrams/overview.svg" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("name", TABLES)
def test_a_small_machines_picture_has_each_row_that_does_something(name):
    rows, text = TABLES[name].rows, (ROOT / f"diagrams/{name}.mmd").read_text()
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


@pytest.mark.parametrize("format", ["mermaid", "dot"])
def test_a_revision_shows_only_its_own(format):
    oldest, newest = (state_diagram(format, detailed=True, revision=r) for r in (R1, R5))
    assert ("send-initialized" in oldest, "cache-hints" in oldest) == (True, False)
    assert ("READY" in newest, "cache-hints" in newest) == (False, True)


def test_a_users_guards_are_drawn_from_the_command_line(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import mcpfsm\n"
        "print('starting')\n"
        "lifecycle = mcpfsm.Lifecycle()\n"
        "@lifecycle.guard('initialize', 'a/<b>')\n"
        "def members_only(session, message): pass\n"
    )
    command = [*MCPFSM, "diagram", "--detailed", "--lifecycle", tmp_path / "shop.py"]
    drawn = subprocess.check_output(command, text=True)
    assert drawn.startswith("stateDiagram")
    [opening] = [line for line in drawn.splitlines() if "DISCONNECTED --> INITIALIZING" in line]
    assert "members-only on a/&lt;b&gt; and initialize]" in opening.replace("<br>", " ")
    assert "members-only" not in state_diagram(detailed=True)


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
    | st.text(max_size=2),
    max_size=6,
).map("".join)
LINE = re.compile(
    r"sequenceDiagram|participant \w as \w+|rect rgb\([\d, ]+\)|end"
    r"|(Note (over C,S|left of C)|[CS](->>|-->>|-\)|-x)[CS]): ([\w /.,()=-]|#\d+;|<br>)+",
    re.ASCII,
)


@given(HOSTILE)
def test_a_peers_text_stays_inside_its_label(text):
    records = session(("client", request(text, text)), ("server", text))
    for record in records:
        record.server = text
    for line in sequence_diagram(records).splitlines():
        assert LINE.fullmatch(line.lstrip())
