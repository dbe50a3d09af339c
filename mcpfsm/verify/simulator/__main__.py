"""Run many seeds on all cores, or tell the story of one."""

import argparse
import gc
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from .invariants import SOMETIMES
from .runs import run_seed

_MOST_REPORTS = 10
#: With fewer seeds, something may well never be seen.
_ENOUGH_SEEDS = 5000


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many (default: 1000)")
    parser.add_argument("--first", type=int, default=0, help="the first of them (default: 0)")
    parser.add_argument("--seed", type=int, help="run only this one, and print all that happens")
    parser.add_argument(
        "--traces", type=Path, default=Path(".tools/simulator"), help="where a failure's trace goes"
    )
    options = parser.parse_args(arguments)
    if options.seed is None:
        return _run_many(range(options.first, options.first + options.seeds), options.traces)
    run = run_seed(options.seed)
    print(*run.timeline(), run.report(options.traces), sep="\n")
    return 1 if run.failures else 0


def _run_many(seeds: range, traces: Path) -> int:
    runs_with: Counter[str] = Counter()
    failed, seconds = [], 0.0
    with ProcessPoolExecutor(initializer=gc.freeze) as pool:
        summaries = pool.map(partial(_summary, traces), seeds, chunksize=20)
        for seed, (report, seen, duration) in zip(seeds, summaries, strict=True):
            runs_with.update(seen)
            seconds += duration
            failed += [seed] if report else []
            if report and len(failed) <= _MOST_REPORTS:
                print(report, flush=True)
    print("The runs in which each thing was seen:")
    print(*(f"{runs_with[each]:7} {each}" for each in SOMETIMES), sep="\n")
    print(f"{len(seeds)} seeds, {seconds / 3600:.1f} virtual hours, {len(failed)} failed", *failed)
    is_vacuous = len(seeds) >= _ENOUGH_SEEDS and not all(map(runs_with.get, SOMETIMES))
    if is_vacuous:
        print("Something was never seen, so an invariant may have had nothing to judge.")
    return 1 if failed or is_vacuous else 0


def _summary(traces: Path, seed: int) -> tuple[str, list[str], float]:
    run = run_seed(seed)
    return run.report(traces) if run.failures else "", list(run.seen), run.seconds


if __name__ == "__main__":
    sys.exit(main())
