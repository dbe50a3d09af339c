"""Read the graphs that Spin prints, and compare them with the committed ones."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import cast

from models import graph, task_graph
from models.graph import Edge, Graph, Input, Party, State, Verdict
from models.spin import HERE, CouldNotRun, Result, build, search

# What judge.pml prints, in its order.
PARTIES: tuple[Party, ...] = ("client", "server", "observer")
NAMES = "piabqjxys"
NAMELESS = {"start", "stop", "drain", "eof", "initialized", "log", "changed"}
VIEW_FACTS = "offered agreed lost confirmed hasty stateless discovered stopping"
VIEW_FACTS += " client-ended server-ended closed held held-next"
REQUEST_FACTS = "asked answered cancelled overdue refusable excused twin recycled opens"
REQUEST_FACTS += " token acked what meta reported"


@cache
def rule_bits() -> dict[str, int]:
    found = re.findall(r"#define (\w+) +\(1 << (\d+)\)", (HERE / "protocol.pml").read_text())
    return {name.lower().replace("_", "-"): 1 << int(bit) for name, bit in found}


@cache
def read_rules(mask: str) -> frozenset[str]:
    return frozenset(name for name, bit in rule_bits().items() if int(mask) & bit)


@cache
def read_input(text: str) -> Input:
    sender, kind, detail, number, reuse = text.strip().split(",")
    name = "" if kind in NAMELESS else NAMES[int(number)]
    return Input(PARTIES[int(sender)], kind, "" if detail == "0" else detail, name, reuse == "1")


def read_facts(text: str) -> frozenset[str]:
    def facts(prefix: str, names: str, values: str) -> Iterator[str]:
        for name, value in zip(names.split(), values.split(","), strict=True):
            if value != "0":
                yield prefix + (name if value == "1" else f"{name}={value}")

    view, *requests = text.split()
    found = set(facts("", VIEW_FACTS, view))
    for name, request in zip(NAMES, requests, strict=True):
        found.update(facts(f"{name}.", REQUEST_FACTS, request))
    return frozenset(found)


def read_graphs(lines: Iterable[str]) -> Iterator[Graph]:
    """Number states breadth first, so that the order of Spin's search leaves no mark."""
    printed: dict[str, dict[str, dict[Input, list[str]]]] = defaultdict(lambda: defaultdict(dict))
    for line in lines:
        if line.startswith("@"):
            setting, source, given, *rest = line[1:].split("|")
            if printed[setting][source].setdefault(read_input(given), rest) != rest:
                raise CouldNotRun(f"one input has two outcomes: {line}")
    for setting, rows in sorted(printed.items()):
        order = [next(source for source in rows if not read_facts(source))]
        numbers = {order[0]: 0}
        states = []
        for source in order:
            edges = {}
            for given_input, (outcome, sends, target) in sorted(rows[source].items()):
                if target not in numbers:
                    numbers[target] = len(order)
                    order.append(target)
                verdict, mask = outcome.split()
                sent = tuple(map(read_input, sends.split()))
                edges[given_input] = Edge(
                    cast(Verdict, verdict), read_rules(mask), sent, numbers[target]
                )
            states.append(State(read_facts(source), edges))
        topic, party, tolerant = setting.split()
        yield Graph(topic, PARTIES[int(party)], tolerant == "1", tuple(states))


def check_graph(root: Path, write: bool) -> list[Result]:
    found = search(build(root, "judge.pml", (), "-DSAFETY", "-DPRINTF"))
    if found.error:
        return [Result(False, f"judge.pml: {found.error}")]
    fresh = {each.name: each for each in read_graphs(found.output.splitlines())}
    if write:
        graph.save(fresh.values())
    committed = graph.load() if graph.PATH.exists() else {}
    results = []
    for name, each in fresh.items():
        edges = sum(len(state.edges) for state in each.states)
        same = committed.get(name) == each
        text = f"graph {name}: {len(each.states):,} states, {edges:,} edges"
        results.append(Result(same, text if same else f"{text}; differs, so run with --write"))
    for name in sorted(committed.keys() - fresh.keys()):
        results.append(Result(False, f"graph {name}: no longer in the model, so run with --write"))

    # Spin has one state more: the one before a topic and a party are chosen.
    states = [state for each in fresh.values() for state in each.states]
    text = f"graph: {len(states):,} states printed, of {found.states - 1:,} that Spin stored"
    results.append(Result(len(states) == found.states - 1, text))
    used = {rule for state in states for edge in state.edges.values() for rule in edge.rules}
    unused = ", ".join(sorted(rule_bits().keys() - used))
    text = f"no input breaks {unused}" if unused else f"each of {len(used)} rules is broken"
    results.append(Result(not unused, f"graph: {text}"))
    return results


def check_task_graph(root: Path, write: bool) -> list[Result]:
    found = search(build(root, "task_judge.pml", (), "-DSAFETY", "-DPRINTF"))
    if found.error:
        return [Result(False, f"task_judge.pml: {found.error}")]
    rows = sorted({line[1:] for line in found.output.splitlines() if line.startswith("@")})
    table = "\n".join([task_graph.HEADER, *rows, ""])
    if write:
        task_graph.PATH.write_text(table, encoding="utf-8")
    fresh = task_graph.parse(table)
    committed = task_graph.load() if task_graph.PATH.exists() else {}

    states = sum(len(each.paths()) for each in fresh.values())
    edges = sum(len(edges) for each in fresh.values() for edges in each.edges.values())
    if edges != len(rows):
        raise CouldNotRun("task_judge.pml gives one event two outcomes")
    same = fresh == committed
    text = f"graph: {states:,} states, {edges:,} edges"
    # Spin has one state more: the one before a wire form is chosen.
    stored = found.states - 1
    return [
        Result(same, text if same else f"{text}; differs, so run with --write"),
        Result(
            states == stored, f"graph: {states:,} states printed, of {stored:,} that Spin stored"
        ),
    ]
