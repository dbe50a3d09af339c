"""Break the table in every small way, and see which check notices: `python -m models.mutants`.

The lockstep's runs and the example tests are first played on the unchanged table, to record what
each of them puts to it. A mutant is then tried, in a process of its own, on only the runs and tests
that it could affect, until one of them fails.

Exit status: 0 all well, 1 a mutant survived or is wrongly listed as equivalent, 2 could not run.
"""

import argparse
import contextlib
import gc
import io
import multiprocessing
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from fnmatch import filter as matching
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
from attrs import evolve

from mcpfsm import Message, Session
from mcpfsm.core import lifecycle
from mcpfsm.core.lifecycle import Trigger
from mcpfsm.core.table import EDGES
from mcpfsm.core.verdict import Verdict
from models import graph, lockstep
from models.equivalent import REASONS
from models.mutations import Firing, machine_for, mutants
from models.spin import CouldNotRun

TESTS = Path(__file__).parent.parent / "tests"
EXAMPLES = (
    *("core/test_rules.py", "models/test_rows.py", "models/test_faults.py"),
    *("core/test_observer.py", "core/test_server.py", "core/test_client.py"),
    *("core/test_subscriptions.py", "core/test_guards.py", "core/test_task_guards.py"),
    "core/test_streams.py",
)
# A test that looks at the rows themselves would catch every mutant, and show nothing.
NOT_CIRCULAR = "not test_every_edge_fires"
#: The rest come after the examples, or a mutant of what is not modelled would replay them all.
FIRST_RUNS = 200

MUTANTS = {mutant.name: mutant for mutant in mutants(EDGES)}
EQUIVALENT = {name: why for pattern, why in REASONS.items() for name in matching(MUTANTS, pattern)}
# Its rows are copies, so that another such test would fail here and be noticed.
COPIED_EDGES = tuple(map(evolve, EDGES))


class Trial(NamedTuple):
    check: str
    fails: Callable[[], object]


#: Filled before the workers are forked: every trial, and for each firing the trials that have it.
TRIALS: list[Trial] = []
HAVING: Mapping[Firing, set[int]] = defaultdict(set)


def record(trials: Iterable[Trial]) -> None:
    fire = Trigger.trigger

    def fire_and_note(trigger: Trigger, session: Session, message: Message) -> Verdict:
        state, verdict = session.state, fire(trigger, session, message)
        ids = frozenset(rule.id for rule in (*verdict.violations, *verdict.not_judged))
        HAVING[Firing(message.kind, message.sender, state, ids, bool(verdict))].add(len(TRIALS) - 1)
        return verdict

    lifecycle.STOCK = machine_for(COPIED_EDGES)
    with patch.object(Trigger, "trigger", fire_and_note):
        for trial in trials:
            TRIALS.append(trial)
            if failure := trial.fails():
                raise CouldNotRun(f"with the unchanged table: {failure}")


def first_to_fail(name: str) -> str | None:
    mutant = MUTANTS[name]
    lifecycle.STOCK = machine_for(mutant.edges)
    affected = set().union(*(found for firing, found in HAVING.items() if mutant.affects(firing)))
    # In strides, to reach every graph early.
    trials = [TRIALS[number] for number in sorted(affected, key=lambda number: number % 101)]
    runs = [trial for trial in trials if trial.check == "lockstep"]
    examples = [trial for trial in trials if trial.check == "examples"]
    trials = [*runs[:FIRST_RUNS], *examples, *runs[FIRST_RUNS:]]
    if name not in EQUIVALENT:  # A test may also depend on a row that it never fires.
        trials += [trial for trial in TRIALS if trial.check == "examples"]
    return next((trial.check for trial in trials if trial.fails()), None)


def report(name: str, check: str | None) -> str:
    outcome, note = check or "SURVIVED", ""
    if name in EQUIVALENT and check:
        outcome, note = "WRONG", f" (listed as equivalent, but caught by {check})"
    elif name in EQUIVALENT:
        outcome, note = "equivalent", f" ({EQUIVALENT[name]})"
    print(f"{outcome:<10} {name}{note}", file=sys.__stdout__, flush=True)  # Past pytest's capture.
    return outcome


class Hunt:
    """A pytest plugin that takes over the running of the tests."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._failed: str | None = None
        #: Empty unless every mutant has been tried.
        self.outcomes: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed = report.nodeid if report.failed else self._failed

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise CouldNotRun("some tests could not be collected")
        for each in graph.load().values():
            plays = (partial(lockstep.play, each, run) for run in lockstep.runs(each))
            record(Trial("lockstep", play) for play in plays)
        record(Trial("examples", partial(self._fails, item)) for item in session.items)
        gc.freeze()  # Or each child's collector would copy the whole graph.
        with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
            checks = pool.imap(first_to_fail, self._names)
            self.outcomes = list(map(report, self._names, checks))
        return True

    def _fails(self, item: pytest.Item) -> str | None:
        self._failed = None
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return self._failed


def run_examples(plugin: object) -> str:
    """Collect the examples for `plugin` to run, and return pytest's output."""
    options = ["-q", "--assert=plain", "--tb=no", "-p", "no:cacheprovider", "-k", NOT_CIRCULAR]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        pytest.main([*options, *(str(TESTS / path) for path in EXAMPLES)], plugins=[plugin])
    return output.getvalue()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m models.mutants", description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="try only mutants with this in a name")
    text = parser.parse_args().text
    tally: Counter[str] = Counter()
    for pattern in REASONS:
        if not matching(MUTANTS, pattern):
            print(f"{'WRONG':<10} {pattern} (listed as equivalent, but there is no such mutant)")
            tally["WRONG"] += 1
    hunt = Hunt([name for name in MUTANTS if text in name])
    output = run_examples(hunt)
    if not hunt.outcomes:
        print(f"Could not run, or no mutant has that name: {output}", file=sys.stderr)
        return 2
    tally.update(hunt.outcomes)
    print(f"{tally.total()} mutants:", ", ".join(f"{n} {key}" for key, n in tally.most_common()))
    return 1 if tally["SURVIVED"] or tally["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
