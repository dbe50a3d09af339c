"""Run Spin over the models: `python -m models.prove [--write] [MODEL ...]`.

Every property has to hold, every planted fault has to be found, and the committed graphs have to
be the ones that Spin prints. Exit status: 0 all well, 1 a check failed, 2 could not run.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from models.properties import CLAUSE, DEADLOCK, MODELS, Model
from models.spin import HERE, CouldNotRun, Result, Search, build, search


def is_deadlock(name: str) -> bool:
    return name.startswith(DEADLOCK)


@cache
def build_for_claims(root: Path, file: str, *defines: str) -> Path:
    return build(root, file, defines, "-DNFAIR=3")


def build_for_deadlock(root: Path, file: str, *defines: str) -> Path:
    return build(root, file, defines, "-DSAFETY", "-DNOCLAIM")


def claims_of(model: Model) -> dict[str, str]:
    """Each claim's formula, by name."""
    return dict(re.findall(r"^ltl (\w+)\s*\{([^}]*)\}", (HERE / model.file).read_text(), re.M))


def check(directory: Path, model: Model, name: str) -> Search:
    if is_deadlock(name):
        return search(directory)
    return search(directory, "-N", name, *(("-a", "-f") if name in model.liveness else ()))


def holds(directory: Path, model: Model, name: str) -> Result:
    found = check(directory, model, name)
    return Result(not found.error, f"{name}: {found.error or f'holds in {found.states:,} states'}")


def refuted(found: Search, model: Model, name: str, label: str) -> Result:
    """The counterexample has to be to this property, not to some assertion on the way."""
    expected = "assertion violated  !( !("
    if name in model.liveness:
        expected = "acceptance cycle"
    elif is_deadlock(name):
        expected = "invalid end state"
    if found.error.startswith(expected):
        return Result(True, label)
    return Result(False, f"{label}: expected, but Spin found {found.error or 'nothing'}")


def check_safety(root: Path, model: Model) -> list[Result]:
    """Each of these claims is `[] INVARIANT`, so one search can check them all."""
    invariants = {
        name: formula.strip().removeprefix("[]")
        for name, formula in claims_of(model).items()
        if name in model.safety
    }
    every = " && ".join(f"({each})" for each in invariants.values())
    directory = build(root, model.file, (), claim=f"ltl all_safety {{ [] ({every}) }}")
    found = search(directory, "-N", "all_safety")
    if found.error:
        named = [holds(directory, model, name) for name in invariants]
        return [Result(False, f"the safety claims: {found.error}"), *named]
    results = [Result(True, f"{name}: holds in {found.states:,} states") for name in invariants]
    # A safety claim visits each state once. A model that shrank by accident would pass too easily.
    if found.states != model.states:
        results.append(Result(False, f"properties.py expects {model.states:,} states"))
    return results


def check_claim(root: Path, model: Model, name: str) -> list[Result]:
    directory = build_for_claims(root, model.file)
    if name.startswith("can_"):
        return [refuted(check(directory, model, name), model, name, f"{name}: reached")]
    if not model.faults.get(name):
        return [Result(False, f"{name}: no planted fault shows that it can fail")]
    return [holds(directory, model, name)]


def check_fairness(root: Path, model: Model) -> list[Result]:
    """The model has endless runs, so fairness is an assumption that does some work."""
    name = model.needs_fairness
    unfair = search(build_for_claims(root, model.file), "-N", name, "-a")
    return [refuted(unfair, model, name, f"{name}: fails without fairness")]


def check_deadlock(root: Path, model: Model) -> list[Result]:
    return [holds(build_for_deadlock(root, model.file), model, DEADLOCK)]


def check_fault(root: Path, model: Model, name: str, fault: str) -> list[Result]:
    if is_deadlock(name):
        clause = name.partition(CLAUSE)[2]
        directory = build_for_deadlock(root, model.file, fault, f"CLAUSE={clause}")
    else:
        directory = build_for_claims(root, model.file, fault)
    return [refuted(check(directory, model, name), model, name, f"{name}: fails with -D{fault}")]


def jobs_for(root: Path, model: Model, write: bool) -> Iterator[Callable[[], list[Result]]]:
    if model.check_graph:
        yield partial(model.check_graph, root, write)
    yield partial(check_safety, root, model)
    for name in claims_of(model):
        if not model.safety.get(name):
            yield partial(check_claim, root, model, name)
    yield partial(check_fairness, root, model)
    if any(map(is_deadlock, model.safety)):
        yield partial(check_deadlock, root, model)
    for name, faults in model.faults.items():
        for fault in faults:
            yield partial(check_fault, root, model, name, fault)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m models.prove", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--write", action="store_true", help="update the committed graphs")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in MODELS]:
        parser.error(f"no model is named {unknown[0]}; choose from {', '.join(MODELS)}")
    if missing := [tool for tool in ("spin", "gcc", "tcc") if not shutil.which(tool)]:
        print(f"Install {' and '.join(missing)} to check the models.", file=sys.stderr)
        return 2

    failures = 0
    with (
        tempfile.TemporaryDirectory(prefix="mcpfsm-prove-") as temporary,
        ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
    ):
        jobs = [
            (name, pool.submit(job))
            for name in arguments.models or MODELS
            for job in jobs_for(Path(temporary), MODELS[name], arguments.write)
        ]
        try:
            for name, job in jobs:
                for passed, text in job.result():
                    print("ok  " if passed else "FAIL", f"{name}: {text}", flush=True)
                    failures += not passed
        except CouldNotRun as error:
            pool.shutdown(cancel_futures=True)
            print(f"Could not run: {error}", file=sys.stderr)
            return 2
    print(f"{failures} failed" if failures else "Exhaustively checked within the models' bounds.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
