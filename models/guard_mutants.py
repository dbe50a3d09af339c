"""Break the body of each guard in every small way: `python -m models.guard_mutants`.

Running every test for each of hundreds of mutants would take an hour. But a guard changes nothing,
so the tests are first run once with each guard's mutants asked beside it. That shows in which
tests a mutant would have answered differently, and only those are run again with it in place.

Exit status: 0 all well, 1 a mutant survived or is wrongly listed as equivalent, 2 could not run.
"""

import contextlib
import sys
from collections import Counter, defaultdict
from fnmatch import filter as matching

import pytest

from mcpfsm import Lifecycle, Message
from mcpfsm.core import lifecycle
from mcpfsm.core.connection import Connection
from mcpfsm.core.rules.base import Fault, Guard, GuardedRule
from mcpfsm.core.table import RULES
from models.equivalent import GUARD_REASONS
from models.guard_mutations import GuardMutant, guard_mutants
from models.mutants import run_examples


class Hunt:
    """A pytest plugin that takes over the running of the tests."""

    def __init__(self) -> None:
        self._by_rule = guard_mutants(RULES.values())
        self._differs_in: dict[GuardMutant, dict[pytest.Item, None]] = defaultdict(dict)
        self._running: pytest.Item | None = None
        self._failed = False
        #: Whether a test caught each mutant. Empty if the tests fail with none.
        self.caught: dict[str, bool] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed |= report.failed

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        guards = {rule: rule.guard for rule in self._by_rule}
        self._install({rule: self._comparing(rule.guard, self._by_rule[rule]) for rule in guards})
        if any(self._fails(item) for item in session.items):
            return True
        self._install(guards)
        for mutant in dict.fromkeys(each for found in self._by_rule.values() for each in found):
            with mutant.applied():
                self.caught[mutant.name] = any(map(self._fails, self._differs_in[mutant]))
        return True

    def _install(self, guards: dict[GuardedRule, Guard]) -> None:
        for rule, guard in guards.items():
            object.__setattr__(rule, "guard", guard)  # In place: other tables refer to the rule.
        lifecycle.STOCK = Lifecycle()

    def _comparing(self, guard: Guard, mutants: list[GuardMutant]) -> Guard:
        def compare(conn: Connection, message: Message) -> Fault | None:
            answer, item = guard(conn, message), self._running
            self._running = None  # One guard may ask another.
            for mutant in mutants if item else ():
                assert item is not None
                if item not in self._differs_in[mutant]:
                    with mutant.applied(), contextlib.suppress(Exception):
                        if guard(conn, message) == answer:
                            continue
                    self._differs_in[mutant][item] = None
            self._running = item
            return answer

        return compare

    def _fails(self, item: pytest.Item) -> bool:
        self._running, self._failed = item, False
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return self._failed


def main() -> int:
    hunt = Hunt()
    output = run_examples(hunt)
    if not hunt.caught:
        print(f"Could not run: {output}", file=sys.stderr)
        return 2
    tally: Counter[str] = Counter()
    equivalent = {name for pattern in GUARD_REASONS for name in matching(hunt.caught, pattern)}
    for listed in (pattern for pattern in GUARD_REASONS if not matching(hunt.caught, pattern)):
        print(f"{'WRONG':<10} {listed} (listed as equivalent, but there is no such mutant)")
        tally["WRONG"] += 1
    for name, caught in hunt.caught.items():
        if name in equivalent:
            outcome = "WRONG" if caught else "equivalent"
        else:
            outcome = "examples" if caught else "SURVIVED"
        print(f"{outcome:<10} {name}")
        tally[outcome] += 1
    print(f"{tally.total()} mutants:", ", ".join(f"{n} {key}" for key, n in tally.most_common()))
    return 1 if tally["SURVIVED"] or tally["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
