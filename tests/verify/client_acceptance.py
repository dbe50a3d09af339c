"""The long runs of `verify-client`: each fault is found in its budget, and no false alarm.

python -m tests.verify.client_acceptance [--seed N] [--budget S] [faults] [clean] [FAULT ...]
"""

import argparse
import itertools
import sys
from concurrent.futures import ProcessPoolExecutor

from mcpfsm.verify import verify_client
from tests.verify.acceptance import announce
from tests.verify.clients import FAULTS, HTTP, STDIO, faulty
from tests.verify.targets import above_advice

CLEAN_SEEDS = 20
CLEAN = ((STDIO,), (HTTP,), (STDIO, "modern"), (HTTP, "modern"))


def finds(target, words, budget, seed):
    report = verify_client(faulty(target, *words.split()), budget=budget, seed=seed)
    rule = FAULTS[target, words][0]
    # A client that is stuck also leaves a ping unanswered, and the search may see that first.
    rules = {rule, "client-replies"} if rule == "client-hangs" else {rule}
    is_found = any(each.rule in rules for each in above_advice(report))
    return announce(f"{target} {words}", report, is_found and len(above_advice(report)) <= 2)


def stays_quiet(words, budget, seed):
    # The fixed pass is the same for every seed, so most seeds leave the budget to the search.
    report = verify_client(faulty(*words), budget=budget, seed=seed, fixed_pass=seed <= len(CLEAN))
    return announce(f"{' '.join(words)}, seed {seed}", report, not above_advice(report))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["faults", "clean"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--budget", type=float, default=20)
    parser.add_argument("--jobs", type=int, default=4)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs) as pool:
        runs = [
            pool.submit(finds, target, words, options.budget, options.seed)
            for target, words in FAULTS
            if {"faults", words.split()[-1]} & {*options.parts}
        ]
        if "clean" in options.parts:
            seeds = zip(range(options.seed, options.seed + CLEAN_SEEDS), itertools.cycle(CLEAN))
            runs += [pool.submit(stays_quiet, words, options.budget, seed) for seed, words in seeds]
    passed = sum(run.result() for run in runs)
    print(f"{passed} of {len(runs)} passed")
    return 0 if passed == len(runs) else 1


if __name__ == "__main__":
    sys.exit(main())
