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
from functools import partial
from pathlib import Path

from models.properties import DEADLOCK, MODELS, Model
from models.spin import HERE, CouldNotRun, Result, Search, build, search


def build_for(root: Path, model: Model, name: str, fault: str | None = None) -> Path:
    options = ("-DSAFETY", "-DNOCLAIM") if name == DEADLOCK else ("-DNFAIR=3",)
    return build(root, model.file, fault, *options)


def check(directory: Path, model: Model, name: str) -> Search:
    if name == DEADLOCK:
        return search(directory)
    return search(directory, "-N", name, *(("-a", "-f") if name in model.liveness else ()))


def holds(directory: Path, model: Model, name: str) -> Result:
    found = check(directory, model, name)
    if found.error:
        return Result(False, f"{name}: {found.error}")
    text = f"{name}: holds in {found.states:,} states"
    # A safety claim visits each state once. A model that shrank by accident would pass too easily.
    if name in model.safety and name != DEADLOCK and found.states != model.states:
        return Result(False, f"{text}, but properties.py expects {model.states:,}")
    return Result(True, text)


def refuted(found: Search, model: Model, name: str, label: str) -> Result:
    """The counterexample has to be to this property, not to some assertion on the way."""
    expected = "assertion violated  !( !("
    if name in model.liveness:
        expected = "acceptance cycle"
    elif name == DEADLOCK:
        expected = "invalid end state"
    if found.error.startswith(expected):
        return Result(True, label)
    return Result(False, f"{label}: expected, but Spin found {found.error or 'nothing'}")


def check_properties(root: Path, model: Model) -> list[Result]:
    claims = re.findall(r"^ltl (\w+)", (HERE / model.file).read_text(), re.MULTILINE)
    directory = build_for(root, model, "every claim")
    results = []
    for name in claims:
        if name.startswith("can_"):
            results.append(refuted(check(directory, model, name), model, name, f"{name}: reached"))
        elif model.faults.get(name):
            results.append(holds(directory, model, name))
        else:
            results.append(Result(False, f"{name}: no planted fault shows that it can fail"))
    # The model has endless runs, so fairness is an assumption that does some work.
    name = model.needs_fairness
    unfair = search(directory, "-N", name, "-a")
    results.append(refuted(unfair, model, name, f"{name}: fails without fairness"))
    return results


def check_deadlock(root: Path, model: Model) -> list[Result]:
    return [holds(build_for(root, model, DEADLOCK), model, DEADLOCK)]


def check_fault(root: Path, model: Model, name: str, fault: str) -> list[Result]:
    found = check(build_for(root, model, name, fault), model, name)
    return [refuted(found, model, name, f"{name}: fails with -D{fault}")]


def jobs_for(root: Path, model: Model, write: bool) -> Iterator[Callable[[], list[Result]]]:
    if model.check_graph:
        yield partial(model.check_graph, root, write)
    yield partial(check_properties, root, model)
    if DEADLOCK in model.safety:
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
    if missing := [tool for tool in ("spin", "gcc") if not shutil.which(tool)]:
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
