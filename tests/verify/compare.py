"""Our steering and our shrinker, each beside Hypothesis's own. docs/verify.md has the figures.

python -m tests.verify.compare [steering] [shrinking]

Both count connections and not seconds, so the load on the machine hardly matters.
"""

import math
import statistics
import sys

from hypothesis.stateful import RuleStrategy, invariant

from mcpfsm.monitor.rules import ALL_RULES
from mcpfsm.verify import ClientMachine, verify
from mcpfsm.verify.search import assertions, triage
from tests.verify.targets import FAULTY_CALLS, ORDERING_FAULTS, client_messages, faulty

SEEDS, CONNECTIONS = range(1, 31), 10
#: Those that can be switched on together, and then told apart by their rules.
TOGETHER = (
    *("reused-token", "cancel-older-call", "resubscribe", "probe-between-batches"),
    *("level-set-again", "shared-filter", "delayed-retry", "relist-after-change"),
)
#: None is a crash, which ends a connection before an invariant could see it.
TO_SHRINK = ("delayed-retry", "level-set-again", "shared-filter", "relist-after-change")
OPTIONS = {"calls": FAULTY_CALLS, "budget": math.inf, "fixed_pass": False}


class Unsteered(ClientMachine):
    def __init__(self, run):
        super().__init__(run)
        self._rules_strategy = RuleStrategy(self)


def rules_broken(machine):
    evidence = machine._connection.transcript.evidence.values() if machine._connection else ()
    return {each.rule.id for each in evidence if each.mistake is None}


def faults_found(base, seed):
    seen = set()

    class Watching(base):
        def teardown(self):
            super().teardown()
            seen.update(rules_broken(self))

    options = {"orderings": CONNECTIONS, "seed": seed, "machine": Watching, "ignore": ALL_RULES}
    verify(faulty(*TOGETHER), **OPTIONS, **options)
    return sum(not seen.isdisjoint(ORDERING_FAULTS[fault]) for fault in TOGETHER)


def steering():
    for name, machine in (("steered", ClientMachine), ("Hypothesis alone", Unsteered)):
        counts = [faults_found(machine, seed) for seed in SEEDS]
        mean, spread = statistics.mean(counts), statistics.stdev(counts)
        print(
            f"{name}: {mean:.1f} (sd {spread:.1f}) of {len(TOGETHER)} in {CONNECTIONS} connections"
        )


class Done(Exception):
    pass


def first_finding(fault, counted, method, **options):
    """The length of the first finding, and how often `method` was called for it."""
    original, calls, found = getattr(counted, method), [], []

    def on_progress(report):
        found.extend(each for each in report.findings if each.level == "must")
        if found:
            raise Done

    setattr(counted, method, lambda *a, **k: (calls.append(a[0]), original(*a, **k))[1])
    try:
        verify(faulty(fault), **OPTIONS, seed=1, orderings=300, on_progress=on_progress, **options)
    except Done:
        return client_messages(found[0]), calls
    else:
        raise SystemExit(f"{fault} was not found.")
    finally:
        setattr(counted, method, original)


def shrinking():
    assertions.MOST_RERUNS = 100
    for fault in TO_SHRINK:

        class Asserting(Unsteered):
            rules_wanted = ORDERING_FAULTS[fault]

            @invariant()
            def holds(self):
                assert rules_broken(self).isdisjoint(self.rules_wanted)

        length, calls = first_finding(fault, triage.Triage, "_reproduce")
        print(f"{fault}: ours {length} messages after {len(calls)} connections", end="; ")
        options = {"machine": Asserting, "ignore": ALL_RULES}
        length, calls = first_finding(fault, assertions.Failures, "note", **options)
        reruns = max(each.reruns for each in calls)
        print(f"Hypothesis's {length} after {reruns}", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("steering", "shrinking"):
        {"steering": steering, "shrinking": shrinking}[part]()
