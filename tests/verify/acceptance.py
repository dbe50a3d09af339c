"""The long runs: each fault is found in its budget with few findings, and no false alarm.

`check` has to give the rule and the level of each finding on its trace.

python -m tests.verify.acceptance [--seed N] [--no-fixed-pass] [faults] [clean] [FAULT ...]
"""

import argparse
import contextlib
import sys
from concurrent.futures import ProcessPoolExecutor

from mcpfsm.verify import verify
from tests.verify import targets

FAULT_BUDGET = CLEAN_BUDGET = 20
CLEAN_SEEDS = 20
CLEAN = ("faultless", "serve", "serve --http")


def finds(fault, seed, fixed_pass):
    rules = targets.FAULTS[fault]
    report = verify(
        targets.faulty(fault),
        calls=targets.FAULTY_CALLS,
        budget=FAULT_BUDGET,
        seed=seed,
        fixed_pass=fixed_pass,
    )
    is_found = any(finding.rule in rules for finding in report.findings)
    is_in_time = report.seconds <= 1.25 * FAULT_BUDGET
    is_brief = len(targets.above_advice(report)) <= 2
    return announce(fault, report, is_found and is_in_time and is_brief)


def stays_quiet(name, seed):
    command = targets.faulty() if name == "faultless" else [*targets.DEMO, *name.split()[1:]]
    calls = targets.FAULTY_CALLS if name == "faultless" else targets.DEMO_CALLS
    serving = targets.listening(command) if "--http" in name else contextlib.nullcontext(command)
    with serving as target:
        # The fixed pass is the same for every seed, so most runs give their time to chance.
        report = verify(
            target, calls=calls, budget=CLEAN_BUDGET, seed=seed, fixed_pass=seed % 4 == 1
        )
    return announce(f"{name}, seed {seed}", report, not targets.above_advice(report))


def announce(name, report, has_passed):
    missed = targets.missed_by_check(report)
    has_passed &= not missed
    found = (
        f"{f.level} {f.fingerprint} ({targets.client_messages(f)} sent, {f.hits}/{f.replays})"
        for f in report.findings
    )
    size = f"{report.seconds:3.0f} s {report.messages:6} messages"
    print(f"{'ok' if has_passed else 'FAILED':6} {name:24} {size}  {', '.join(found)}", flush=True)
    if not has_passed:
        print(report, *missed, sep="\n", flush=True)
    return has_passed


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["faults", "clean"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-fixed-pass", dest="fixed_pass", action="store_false")
    options = parser.parse_args()
    runs = []
    # Most of a run is waiting, so four fit on two cores.
    with ProcessPoolExecutor(4) as pool:
        faults = [each for each in targets.FAULTS if {each, "faults"} & {*options.parts}]
        runs += [pool.submit(finds, each, options.seed, options.fixed_pass) for each in faults]
        if "clean" in options.parts:
            seeds = range(options.seed, options.seed + CLEAN_SEEDS)
            runs += [pool.submit(stays_quiet, name, seed) for seed in seeds for name in CLEAN]
    passed = sum(run.result() for run in runs)
    print(f"{passed} of {len(runs)} passed")
    return 0 if passed == len(runs) else 1


if __name__ == "__main__":
    sys.exit(main())
