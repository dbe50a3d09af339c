"""The first seeds of `make simulate`, and that a seed is all that it takes to repeat a run."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from mcpfsm.verify.simulator.invariants import SOMETIMES
from mcpfsm.verify.simulator.plan import Plan
from mcpfsm.verify.simulator.runs import run_seed
from tests.simulator.support import can_run, needs_lupa
from tests.wire import ROOT

SEEDS = [seed for seed in range(160) if can_run(seed)]


def test_the_invariants_hold_and_have_something_to_judge(tmp_path):
    seen = Counter()
    for seed in SEEDS:
        run = run_seed(seed)
        assert not run.failures, run.report(tmp_path)
        seen += run.seen
    unseen = [each for each in SOMETIMES if not seen[each]]
    assert len(unseen) <= len(SOMETIMES) // 3, unseen  # `make simulate` has to see them all.


@pytest.mark.slow
@needs_lupa
def test_a_seed_gives_the_same_run_in_any_process_and_after_any_other():
    """One seed for each kind of deployment. The other process takes them in reverse."""
    plans = {seed: Plan.of(seed) for seed in range(1000)}
    stormy = {
        (p.server, p.proxy): seed for seed, p in plans.items() if len(p.faults) > 3 and p.steps == 8
    }
    seeds = list(stormy.values())
    script = (
        "from mcpfsm.verify.simulator.runs import run_seed\n"
        f"print(*[run_seed(seed).digest for seed in {seeds[::-1]}][::-1])"
    )
    digests = [run_seed(seed).digest for seed in seeds]
    assert len(set(digests)) == len(seeds) >= 8
    for hash_seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        told = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=ROOT)
        assert dict(zip(seeds, told.decode().split(), strict=True)) == dict(
            zip(seeds, digests, strict=True)
        )
