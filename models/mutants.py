"""Break the table in every small way, and see which check notices: `python -m models.mutants`.

Each mutant is put to the checks in turn, in a process of its own, until one of them fails.
Exit status: 0 all well, 1 a mutant survived or is wrongly listed as equivalent, 2 could not run.
"""

import argparse
import contextlib
import gc
import io
import multiprocessing
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from fnmatch import filter as matching
from functools import cache
from pathlib import Path

import hypothesis  # noqa: F401  # Imported once here, and not again by every child.
import pytest
from attrs import evolve

from mcpfsm import Lifecycle, Message, Session
from mcpfsm.core import lifecycle
from mcpfsm.core.table import EDGES
from mcpfsm.core.verdict import Verdict
from models import graph, lockstep, pair
from models.equivalent import REASONS
from models.mutations import Firing, Mutant, machine_for, mutants
from models.scenes import SCENES

TESTS = Path(__file__).parent.parent / "tests"
EXAMPLES = (
    *("core/test_rules.py", "models/test_rows.py", "models/test_faults.py"),
    *("core/test_observer.py", "core/test_server.py", "core/test_client.py"),
    *("core/test_subscriptions.py", "core/test_guards.py", "core/test_task_guards.py"),
)
# Not test_orderings.py, which also fails when its random runs happen to miss a case.
STATEFUL = ("core/test_linked.py",)
# A test that looks at the rows themselves would catch every mutant, and show nothing.
NOT_CIRCULAR = "not test_every_edge_fires"

MUTANTS = {mutant.name: mutant for mutant in mutants(EDGES)}
EQUIVALENT = {name: why for pattern, why in REASONS.items() for name in matching(MUTANTS, pattern)}
# Its rows are copies, so that another such test would fail here and be noticed.
UNCHANGED = Mutant("the unchanged table", tuple(map(evolve, EDGES)), lambda firing: False)


class CouldNotRun(Exception):
    """A check fails with no mutant, or did not run, so its failing would mean nothing."""


@cache
def walked() -> tuple[list[tuple[graph.Graph, lockstep.Run]], Mapping[Firing, set[int]]]:
    """The lockstep's runs and, for each firing of the unchanged table, the runs that have it."""
    runs = [(each, run) for each in graph.load().values() for run in lockstep.runs(each)]
    having: dict[Firing, set[int]] = defaultdict(set)

    class Recording(Lifecycle):
        def _judge(self, session: Session, message: Message) -> Verdict:
            state, verdict = session.state, super()._judge(session, message)
            ids = frozenset(rule.id for rule in (*verdict.violations, *verdict.not_judged))
            having[Firing(message.kind, message.sender, state, ids)].add(number)
            return verdict

    lifecycle.STOCK = Recording()
    for number in range(len(runs)):
        if disagreement := lockstep.play(*runs[number]):
            raise CouldNotRun(disagreement)
    return runs, having


def lockstep_fails(mutant: Mutant) -> bool:
    runs, having = walked()
    affected = set().union(*(found for firing, found in having.items() if mutant.affects(firing)))
    # In strides, to reach every graph early.
    order = sorted(affected, key=lambda number: number % 101)
    return any(lockstep.play(*runs[number]) for number in order)


def tests_fail(*paths: str) -> bool:
    options = ["-xq", "--assert=plain", "--tb=no", "-p", "no:cacheprovider", "-k", NOT_CIRCULAR]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = pytest.main([*options, *(str(TESTS / path) for path in paths)])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise CouldNotRun(output.getvalue())
    return status == pytest.ExitCode.TESTS_FAILED


def pair_fails() -> bool:
    try:
        for scene in SCENES.values():
            pair.Search(scene).run()
    except pair.Failure:
        return True
    return False


CHECKS: Mapping[str, Callable[[Mutant], bool]] = {
    "lockstep": lockstep_fails,
    "examples": lambda mutant: tests_fail(*EXAMPLES),
    "stateful": lambda mutant: tests_fail(*STATEFUL),
    "pair": lambda mutant: pair_fails(),
}


def first_to_fail(name: str) -> str | None:
    mutant = MUTANTS.get(name, UNCHANGED)
    lifecycle.STOCK = machine_for(mutant.edges)
    # The slow checks would only confirm the reason that an equivalent mutant is listed with.
    checks = list(CHECKS)[:2] if name in EQUIVALENT else CHECKS
    return next((check for check in checks if CHECKS[check](mutant)), None)


def try_each(names: list[str]) -> Iterator[tuple[str, str | None]]:
    walked()
    gc.freeze()  # Or each child's collector would copy the whole graph.
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        results = pool.imap(first_to_fail, [UNCHANGED.name, *names])
        if check := next(results):
            raise CouldNotRun(f"the check '{check}' fails on {UNCHANGED.name}")
        yield from zip(names, results, strict=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m models.mutants", description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="try only mutants with this in a name")
    text = parser.parse_args().text
    tally: Counter[str] = Counter()
    for pattern in REASONS:
        if not matching(MUTANTS, pattern):
            print(f"{'WRONG':<10} {pattern} (listed as equivalent, but there is no such mutant)")
            tally["WRONG"] += 1
    try:
        for name, check in try_each([name for name in MUTANTS if text in name]):
            outcome, note = check or "SURVIVED", ""
            if name in EQUIVALENT and check:
                outcome, note = "WRONG", f" (listed as equivalent, but caught by {check})"
            elif name in EQUIVALENT:
                outcome, note = "equivalent", f" ({EQUIVALENT[name]})"
            print(f"{outcome:<10} {name}{note}", flush=True)
            tally[outcome] += 1
    except CouldNotRun as error:
        print(f"Could not run: {error}", file=sys.stderr)
        return 2
    print(f"{tally.total()} mutants:", ", ".join(f"{n} {key}" for key, n in tally.most_common()))
    return 1 if tally["SURVIVED"] or tally["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
