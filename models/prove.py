"""Run Spin over the models: `python -m models.prove [--write]`.

Every property has to hold, every planted fault has to be found, and the committed graph has to be
the one that Spin prints. Exit status: 0 all well, 1 a check failed, 2 could not run.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

from models import graph
from models.graph import Edge, Graph, Input, Party, State, Verdict

HERE = Path(__file__).parent

# Each property of pair.pml, and the planted fault that has to break it.
DEADLOCK = "no_deadlock"
SAFETY = {
    "nothing_served_early": "BUG_SERVES_EARLY",
    "same_version": "BUG_KEEPS_OWN_VERSION",
    "agreement_is_final": "BUG_RENEGOTIATES",
    "only_advertised": "BUG_NO_GATE",
    "at_most_one_answer": "BUG_ANSWERS_TWICE",
    "silent_after_close": "BUG_TALKS_AFTER_CLOSE",
    "no_false_accusation": "BUG_SENDS_EARLY",
}
LIVENESS = {
    "requests_end": "BUG_NO_TIMEOUT",
    "opening_ends": "BUG_NEVER_LEAVES",
    "shutdown_ends": "BUG_NO_DRAIN_LIMIT",
}
FAULTS = {**SAFETY, **LIVENESS, DEADLOCK: "BUG_STOPS_READING"}

# What judge.pml prints, in its order.
PARTIES: tuple[Party, ...] = ("client", "server", "observer")
NAMES = "piabqjxys"
NAMELESS = {"start", "stop", "drain", "eof", "initialized", "log", "changed"}
VIEW_FACTS = "offered agreed lost confirmed hasty stateless discovered stopping"
VIEW_FACTS += " client-ended server-ended closed held held-next"
REQUEST_FACTS = "asked answered cancelled overdue refusable excused twin recycled opens"
REQUEST_FACTS += " token acked what meta reported"


class CouldNotRun(Exception):
    """Spin, the compiler or a verifier failed, so nothing is known."""


class Result(NamedTuple):
    passed: bool
    text: str


class Search(NamedTuple):
    states: int
    error: str
    output: str


def run(directory: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CouldNotRun(f"{' '.join(command)}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def build(root: Path, model: str, fault: str | None, *options: str) -> Path:
    """Compile a verifier in a directory of its own."""
    directory = Path(tempfile.mkdtemp(dir=root))
    for source in HERE.glob("*.pml"):
        shutil.copy(source, directory)
    run(directory, "spin", *([f"-D{fault}"] if fault else []), "-a", model)
    # The searches are short, so optimizing would cost more than it saves.
    run(directory, "gcc", "-w", "-O0", "-DNOREDUCE", *options, "-o", "pan", "pan.c")
    return directory


def search(directory: Path, *options: str) -> Search:
    output = run(directory, "./pan", "-n", "-m200000", "-w20", *options)
    states = re.search(r"(\d+) states, stored", output)
    error = re.search(r"^pan:1: (.*)", output, re.MULTILINE)
    cut_short = "depth too small" in output or "Search not completed" in output
    if not states or (not error and (cut_short or "errors: 0" not in output)):
        raise CouldNotRun(f"the search was not exhaustive\n{output[-2000:]}")
    return Search(int(states[1]), error[1] if error else "", output)


def build_pair(root: Path, name: str, fault: str | None = None) -> Path:
    options = ("-DSAFETY", "-DNOCLAIM") if name == DEADLOCK else ("-DNFAIR=3",)
    return build(root, "pair.pml", fault, *options)


def check(directory: Path, name: str) -> Search:
    if name == DEADLOCK:
        return search(directory)
    return search(directory, "-N", name, *(("-a", "-f") if name in LIVENESS else ()))


def holds(directory: Path, name: str) -> Result:
    found = check(directory, name)
    return Result(not found.error, f"{name}: {found.error or f'holds in {found.states:,} states'}")


def refuted(found: Search, name: str, label: str) -> Result:
    """The counterexample has to be to this property, not to some assertion on the way."""
    expected = "assertion violated  !( !("
    if name in LIVENESS:
        expected = "acceptance cycle"
    elif name == DEADLOCK:
        expected = "invalid end state"
    if found.error.startswith(expected):
        return Result(True, label)
    return Result(False, f"{label}: expected, but Spin found {found.error or 'nothing'}")


def check_properties(root: Path) -> list[Result]:
    claims = re.findall(r"^ltl (\w+)", (HERE / "pair.pml").read_text(), re.MULTILINE)
    directory = build_pair(root, "every claim")
    results = []
    for name in claims:
        if name.startswith("can_"):
            results.append(refuted(check(directory, name), name, f"{name}: reached"))
        elif name in FAULTS:
            results.append(holds(directory, name))
        else:
            results.append(Result(False, f"{name}: no planted fault shows that it can fail"))
    # The model has endless runs, so fairness is an assumption that does some work.
    unfair = search(directory, "-N", "requests_end", "-a")
    results.append(refuted(unfair, "requests_end", "requests_end: fails without fairness"))
    return results


def check_deadlock(root: Path) -> list[Result]:
    return [holds(build_pair(root, DEADLOCK), DEADLOCK)]


def check_fault(root: Path, name: str) -> list[Result]:
    found = check(build_pair(root, name, FAULTS[name]), name)
    return [refuted(found, name, f"{name}: fails with -D{FAULTS[name]}")]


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
    found = search(build(root, "judge.pml", None, "-DSAFETY", "-DPRINTF"))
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


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m models.prove", description=__doc__)
    parser.add_argument("--write", action="store_true", help="update the committed graph")
    write = parser.parse_args().write
    if missing := [tool for tool in ("spin", "gcc") if not shutil.which(tool)]:
        print(f"Install {' and '.join(missing)} to check the models.", file=sys.stderr)
        return 2

    failures = 0
    with (
        tempfile.TemporaryDirectory(prefix="mcpfsm-prove-") as temporary,
        ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
    ):
        root = Path(temporary)
        jobs = [
            pool.submit(check_graph, root, write),
            pool.submit(check_properties, root),
            pool.submit(check_deadlock, root),
            *(pool.submit(check_fault, root, name) for name in FAULTS),
        ]
        try:
            for job in jobs:
                for passed, text in job.result():
                    print("ok  " if passed else "FAIL", text, flush=True)
                    failures += not passed
        except CouldNotRun as error:
            pool.shutdown(cancel_futures=True)
            print(f"Could not run: {error}", file=sys.stderr)
            return 2
    print(f"{failures} failed" if failures else "Exhaustively checked within the models' bounds.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
