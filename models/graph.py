"""The state graph of `judge.pml`, as committed. Reading it needs no Spin.

`messages.py` turns each input that is a message into JSON-RPC. The other inputs are events:

    start    the client opens: it sends its probe or its `initialize`
    eof      the sender's output ends
    stop     the endpoint is told to shut down
    expire   the named request's deadline passes, and no other does
    drain    the drain time is up, and no request's deadline passes first

`protocol.pml` lists the names of requests, and `endpoint.pml` the verdicts. A state lacks an input
only where `check_possible` in `judge.pml` says so.
"""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

PATH = Path(__file__).with_name("graph.json.gz")

Party = Literal["client", "server", "observer"]
Verdict = Literal["accepted", "tolerated", "refused", "dropped", "raised", "withheld"]


class Input(NamedTuple):
    """A message or a local event, written `sender:kind[.detail][#name]`.

    `#name` is the request that it opens or refers to. A request written with `@name` repeats the
    id that the name already stands for. One written with `#name` takes a new id, and the name moves
    to that id unless the verdict is `raised` or `dropped`. A name that no request has taken stands
    for an id that was never sent. The id is also the request's progress token and subscription id.
    """

    sender: str
    kind: str
    detail: str = ""
    name: str = ""
    reuse: bool = False

    @classmethod
    def parse(cls, text: str) -> Input:
        sender, _, rest = text.partition(":")
        rest, _, name = rest.replace("@", "#").partition("#")
        kind, _, detail = rest.partition(".")
        return cls(sender, kind, detail, name, "@" in text)

    def __str__(self) -> str:
        detail = self.detail and f".{self.detail}"
        name = self.name and ("@" if self.reuse else "#") + self.name
        return f"{self.sender}:{self.kind}{detail}{name}"


class Edge(NamedTuple):
    """What one input does in one state."""

    verdict: Verdict
    rules: frozenset[str]
    sends: tuple[Input, ...]
    """What the party sends unprompted as a result, in order."""
    target: int


class State(NamedTuple):
    facts: frozenset[str]
    edges: Mapping[Input, Edge]


@dataclass(frozen=True)
class Graph:
    """One party under one policy, fed one topic's inputs. It starts in `states[0]`."""

    topic: str
    party: Party
    tolerant: bool
    states: tuple[State, ...]

    @property
    def name(self) -> str:
        return f"{self.topic}-{self.party}" + ("-tolerant" if self.tolerant else "")

    def paths(self) -> list[tuple[Input, ...]]:
        """A shortest way to reach each state, by its number."""
        found: dict[int, tuple[Input, ...]] = {0: ()}
        for number, state in enumerate(self.states):  # They are numbered breadth first.
            for given, edge in state.edges.items():
                found.setdefault(edge.target, (*found[number], given))
        return [found[number] for number in range(len(self.states))]


def load(path: Path = PATH) -> dict[str, Graph]:
    """Every graph, by name."""
    graphs = []
    for raw in json.loads(gzip.decompress(path.read_bytes())):
        inputs = [Input.parse(text) for text in raw["inputs"]]
        outcomes = [
            (verdict, frozenset(rules), tuple(map(Input.parse, sends)))
            for verdict, rules, sends in raw["outcomes"]
        ]
        states = []
        for number, (facts, cells, jumps) in enumerate(raw["states"]):
            edges = {
                given: Edge._make((*outcomes[cell], number + jump))
                for given, cell, jump in zip(inputs, cells, jumps, strict=True)
                if cell >= 0
            }
            states.append(State(frozenset(facts.split()), edges))
        graphs.append(Graph(raw["topic"], raw["party"], raw["tolerant"], tuple(states)))
    return {graph.name: graph for graph in graphs}


def save(graphs: Iterable[Graph], path: Path = PATH) -> None:
    """Write a row for each state: its facts, then an outcome and a jump for each input."""
    document = []
    for graph in graphs:
        inputs = sorted({given for state in graph.states for given in state.edges})
        outcomes: dict[tuple[str, tuple[str, ...], tuple[str, ...]], int] = {}
        rows = []
        for number, state in enumerate(graph.states):
            cells, jumps = [-1] * len(inputs), [0] * len(inputs)
            for column, given in enumerate(inputs):
                if edge := state.edges.get(given):
                    key = (edge.verdict, tuple(sorted(edge.rules)), tuple(map(str, edge.sends)))
                    cells[column] = outcomes.setdefault(key, len(outcomes))
                    jumps[column] = edge.target - number
            rows.append([" ".join(sorted(state.facts)), cells, jumps])
        document.append(
            {
                "topic": graph.topic,
                "party": graph.party,
                "tolerant": graph.tolerant,
                "inputs": list(map(str, inputs)),
                "outcomes": list(outcomes),
                "states": rows,
            }
        )
    text = json.dumps(document, separators=(",", ":"))
    path.write_bytes(gzip.compress(text.encode(), mtime=0))
