"""Walk the model's graph and the shipped code side by side, and compare them at every step.

A graph is cut into runs that between them take every edge. Each run is played on a new server,
client or observer, and goes on for as long as it finds edges that no run has taken. So most states
are reached in several ways, and an input that must change nothing is followed by others that would
notice if it had.

The comparison is looser than equality:

- The model lists every rule that an input breaks. The code stops at the first, which has to be
  among them.
- An endpoint reports no crossing rule, and no rule for a message that it withholds. The observer
  has no verdict, and may list a rule as not judged.
- The API cannot express some illegal messages. There the model has to send nothing too.
- Answers that are sent together may come in any order.
- Not every path to a state is taken, and all closed states are one. So it is `pair.py` that checks
  that an endpoint which had opened is silent after closing.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from models.graph import Edge, Graph, Input
from models.messages import REQUESTS, VERSIONS
from models.parties import Endpoint, Outcome, Step, Watcher

Run = Sequence[Input]
_NEVER = 1e6


def _crossing_rules() -> frozenset[str]:
    model = Path(__file__).with_name("protocol.pml").read_text()
    (names,) = re.findall(r"#define CROSSING\W+([^)]+)", model)
    return frozenset(names.lower().replace("_", "-").split(" | "))


#: The rules that, in the model, a correct sender can seem to break. Endpoints report none of them.
CROSSING = _crossing_rules()


class Disagreement(NamedTuple):
    """The last input of `run` is the first on which the model and the code differ."""

    graph: str
    run: Run
    what: str

    def __str__(self) -> str:
        return f"{self.graph}: {self.what}, after\n" + "".join(f"  {each}\n" for each in self.run)


def runs(graph: Graph) -> Iterator[Run]:
    """Runs from the first state that take every edge at least once."""
    untaken = [
        # Taken from the end: edges that stay put, then those to the newest states.
        sorted(state.edges.items(), key=lambda item: (item[1].target == number, item[1].target))
        for number, state in enumerate(graph.states)
    ]
    for start, path in enumerate(graph.paths()):
        while untaken[start]:
            run, here = list(path), start
            while untaken[here]:
                given, edge = untaken[here].pop()
                run.append(given)
                here = edge.target
            yield run


def walk(graph: Graph) -> Disagreement | None:
    """The first disagreement on any edge of `graph`, with a short run that shows it."""
    for run in runs(graph):
        if found := play(graph, run):
            return _shrink(graph, found)
    return None


def play(graph: Graph, run: Run) -> Disagreement | None:
    party = Watcher() if graph.party == "observer" else Endpoint(graph)
    edges = _follow(graph, run)
    for index, (step, edge) in enumerate(zip(_schedule(run, edges), edges, strict=True)):
        facts = graph.states[edge.target].facts
        try:
            what = _compare(edge, party.play(step), graph.party == "observer")
        except Exception as error:  # Whatever the code raises, the run that led to it is wanted.
            what = f"the code raised {error!r}"
        if what := what or _compare_standing(graph, facts, *party.standing()):
            return Disagreement(graph.name, run[: index + 1], what)
    return None


def _follow(graph: Graph, run: Run) -> list[Edge]:
    edges, here = [], 0
    for given in run:
        edges.append(graph.states[here].edges[given])
        here = edges[-1].target
    return edges


def _schedule(run: Run, edges: Sequence[Edge]) -> list[Step]:
    """In the model timers fire in any order, so each is set to end at the step that fires it."""
    steps: list[Step] = []
    due: dict[str, int] = {}
    for now in reversed(range(len(run))):
        given = run[now]
        started = [sent.name for sent in edges[now].sends if sent.kind in REQUESTS]
        name = started[0] if started else given.name if given.kind in REQUESTS else ""
        timeout, drain = (due[key] - now if key in due else _NEVER for key in (name, "drain"))
        steps.append(Step(given, timeout, drain))
        if given.kind in ("expire", "drain"):
            due[given.name or "drain"] = now
    return steps[::-1]


def _compare(edge: Edge, outcome: Outcome, observing: bool) -> str | None:
    if outcome.verdict == "unspeakable" and edge.verdict in ("raised", "withheld"):
        return None
    if (
        outcome.verdict in (None, edge.verdict)
        and _rules_agree(edge, outcome, observing)
        and _sends_agree(edge, outcome)
    ):
        return None
    return f"the model has {_describe(edge)}, and the code {_describe(outcome)}"


def _sends_agree(edge: Edge, outcome: Outcome) -> bool:
    """The specification leaves the order of answers open."""
    if all(sent.kind in ("result", "error") for sent in edge.sends):
        return sorted(outcome.sends) == sorted(edge.sends)
    return outcome.sends == edge.sends


def _rules_agree(edge: Edge, outcome: Outcome, observing: bool) -> bool:
    """The model lists every broken rule, and the code stops at the first that stops a message."""
    if edge.verdict == "tolerated" and not observing:  # Nothing stopped it.
        return outcome.rules == edge.rules - CROSSING
    if not outcome.rules <= edge.rules:
        return False
    if outcome.rules or not edge.rules or edge.verdict == "withheld":
        return True
    # Silence needs a reason: the messages may have crossed, or the observer declined to judge.
    return bool(edge.rules & (outcome.unjudged if observing else CROSSING))


def _compare_standing(
    graph: Graph, facts: frozenset[str], state: str, version: str | None
) -> str | None:
    if state != (expected := _state(facts)):
        return f"the model is in {expected}, and the code in {state}"
    if "closed" in facts or "lost" in facts:  # The model has no version then.
        return None
    agreed = next((name for name in ("old", "new") if f"agreed={name}" in facts), None)
    if graph.party == "client" and "discovered" in facts:
        agreed = "modern"
    elif graph.party == "observer" and "stateless" in facts:
        agreed = agreed or "modern"
    if version != VERSIONS.get(agreed or ""):
        return f"the model's version is {agreed}, and the code's {version}"
    return None


def _state(facts: frozenset[str]) -> str:
    if "lost" in facts and not facts & {"client-ended", "server-ended"}:
        return "None"
    for fact, state in (("closed", "CLOSED"), ("stopping", "SHUTDOWN"), ("confirmed", "READY")):
        if fact in facts:
            return state
    offered = any(fact.startswith("offered") for fact in facts)
    return "INITIALIZING" if offered else "DISCONNECTED"


def _describe(outcome: Edge | Outcome) -> str:
    rules, sends = " ".join(sorted(outcome.rules)), " ".join(map(str, outcome.sends))
    return f"{outcome.verdict or 'seen'} [{rules}]" + (f" sending {sends}" if sends else "")


def _shrink(graph: Graph, found: Disagreement) -> Disagreement:
    """Leave out every input that the disagreement does not need."""
    for index in reversed(range(len(found.run) - 1)):
        shorter = [*found.run[:index], *found.run[index + 1 :]]
        try:
            found = play(graph, shorter) or found
        except KeyError:  # The model has no such run.
            continue
    return found
