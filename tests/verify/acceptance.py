"""The long runs: each fault within its budget, and no false alarm over many seeds.

python -m tests.verify.acceptance [--seed N] [faults] [clean]
"""

import argparse
import contextlib
import sys
from concurrent.futures import ProcessPoolExecutor

from mcpfsm.verify import verify
from tests.verify import targets

FAULT_BUDGET, CLEAN_BUDGET = 20, 8
CLEAN_SEEDS = 20
MOST_CLIENT_MESSAGES = 8
CLEAN = ("faultless", "serve", "serve --http")


def finds(fault, seed):
    is_plain = fault in targets.PLAIN_FAULTS
    rules = (targets.PLAIN_FAULTS | targets.ORDERING_FAULTS)[fault]
    report = verify(
        targets.faulty(fault),
        calls=targets.FAULTY_CALLS,
        budget=FAULT_BUDGET,
        seed=seed,
        fixed_pass=is_plain,
    )
    sizes = [
        targets.client_messages(finding)
        for finding in report.findings
        if finding.rule in rules and not finding.intermittent
    ]
    is_stray = any(finding.rule not in rules for finding in targets.above_advice(report))
    is_found = bool(sizes) and min(sizes) <= MOST_CLIENT_MESSAGES
    return announce(fault, report, is_found and not is_stray)


def stays_quiet(name, seed):
    command = targets.faulty() if name == "faultless" else [*targets.DEMO, *name.split()[1:]]
    calls = targets.FAULTY_CALLS if name == "faultless" else targets.DEMO_CALLS
    serving = targets.listening(command) if "--http" in name else contextlib.nullcontext(command)
    with serving as target:
        report = verify(target, calls=calls, budget=CLEAN_BUDGET, seed=seed)
    return announce(f"{name}, seed {seed}", report, not targets.above_advice(report))


def announce(name, report, has_passed):
    found = (f"{f.level} {f.rule} ({targets.client_messages(f)})" for f in report.findings)
    size = f"{report.seconds:3.0f} s {report.messages:6} messages"
    print(f"{'ok' if has_passed else 'FAILED':6} {name:24} {size}  {', '.join(found)}", flush=True)
    if not has_passed:
        print(report, flush=True)
    return has_passed


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["faults", "clean"])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    runs = []
    # Most of a run is waiting, so four fit on two cores.
    with ProcessPoolExecutor(4) as pool:
        if "faults" in options.parts:
            faults = targets.PLAIN_FAULTS | targets.ORDERING_FAULTS
            runs += [pool.submit(finds, fault, options.seed) for fault in faults]
        if "clean" in options.parts:
            seeds = range(options.seed, options.seed + CLEAN_SEEDS)
            runs += [pool.submit(stays_quiet, name, seed) for seed in seeds for name in CLEAN]
    passed = sum(run.result() for run in runs)
    print(f"{passed} of {len(runs)} passed")
    return 0 if passed == len(runs) else 1


if __name__ == "__main__":
    sys.exit(main())
