"""Plant the models' faults in the real code: `python -m models.plant [TEXT]`.

A `BUG_*` fault shows that a model's property can fail. Its planting, in `plantings/MODEL.toml`, is
the same mistake as an edit of the source, and names the test that has to notice. Each edit is made
in a copy of the project. The tests have to pass there first, with no edit.
Exit status: 0 all well, 1 a planting survived, 2 could not run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from models.spin import HERE, CouldNotRun

ROOT = HERE.parent
COPIED = ("mcpfsm", "tests", "models", "examples")
#: A fault of liveness shows as a test that hangs.
TEST_SECONDS = 40
#: A test that fails like this has met a slip in the edit, and not the fault.
SLIPS = ("NameError", "SyntaxError", "IndentationError", "ImportError")


@dataclass(frozen=True)
class Planting:
    model: str
    fault: str
    caught_by: str
    edits: list[dict[str, str]]
    """Each has a `file`, the `old` text, which occurs in it exactly once, and the `new`."""

    @property
    def name(self) -> str:
        return f"{self.model} {self.fault}"

    def edited_files(self) -> dict[str, str]:
        texts: dict[str, str] = {}
        for edit in self.edits:
            file = edit["file"]
            text = texts.get(file) or (ROOT / file).read_text()
            if (count := text.count(edit["old"])) != 1:
                raise CouldNotRun(f"{self.name}: {file} has this {count} times:\n{edit['old']}")
            texts[file] = text.replace(edit["old"], edit["new"])
        return texts


def load() -> tuple[list[Planting], dict[str, str]]:
    """The plantings, and for each fault that has no counterpart in the code, the reason."""
    plantings: list[Planting] = []
    untied: dict[str, str] = {}
    for path in sorted(HERE.glob("plantings/*.toml")):
        listed = tomllib.loads(path.read_text())
        for each in listed.get("planting", ()):
            plantings.append(Planting(path.stem, each["fault"], each["caught_by"], each["edit"]))
        untied |= {f"{path.stem} {fault}": why for fault, why in listed.get("untied", {}).items()}
    return plantings, untied


@contextmanager
def copy_of(project: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mcpfsm-plant-") as temporary:
        shutil.copy(project / "pyproject.toml", temporary)
        for folder in COPIED:
            shutil.copytree(project / folder, Path(temporary, folder))
        yield Path(temporary)


def run_tests(project: Path, *arguments: str) -> tuple[int, str]:
    """Returns pytest's exit status and its output."""
    # The bytecode of the first run is copied too, so that no later run compiles it again.
    env = {
        **os.environ,
        "PYTHONPATH": str(project),
        "PYTHONDONTWRITEBYTECODE": "",
        "COLUMNS": "200",
    }
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-xq", "-m", "", "--tb=line", *arguments],
        cwd=project,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


def failure_with(planting: Planting, project: Path = ROOT) -> str | None:
    """pytest's line on the first test that failed, if one did."""
    with copy_of(project) as copy:
        for file, text in planting.edited_files().items():
            (copy / file).write_text(text)
        status, output = run_tests(copy, "--timeout", str(TEST_SECONDS), planting.caught_by)
    if status not in (0, 1) or any(slip in output for slip in SLIPS):
        raise CouldNotRun(f"{planting.name}:\n{output[-2000:]}")
    failures = (line for line in output.splitlines() if line.startswith(("FAILED", "ERROR")))
    return next(failures).partition(" ")[2] if status else None


def try_each(plantings: list[Planting]) -> Iterator[tuple[Planting, str | None]]:
    for planting in plantings:
        planting.edited_files()  # So that one that no longer fits is reported at once.
    with copy_of(ROOT) as clean, ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        status, output = run_tests(clean, *dict.fromkeys(each.caught_by for each in plantings))
        if status or "SKIPPED" in output:
            raise CouldNotRun(f"with nothing planted, not every test passes:\n{output[-2000:]}")
        failures = pool.map(partial(failure_with, project=clean), plantings)
        yield from zip(plantings, failures, strict=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m models.plant", description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="try only those with this in a name")
    text = parser.parse_args().text
    plantings, untied = load()
    if not (chosen := [each for each in plantings if text in each.name]):
        parser.error(f"no planting has {text!r} in its name")
    survivors = 0
    try:
        for planting, failure in try_each(chosen):
            outcome = "caught" if failure else "SURVIVED"
            print(f"{outcome:<9}{planting.name}: {failure or planting.caught_by}", flush=True)
            survivors += not failure
    except CouldNotRun as error:
        print(f"Could not run: {error}", file=sys.stderr)
        return 2
    for name in (name for name in untied if text in name):
        print(f"{'untied':<9}{name}: {untied[name]}")
    print(f"{len(chosen)} plantings: {len(chosen) - survivors} caught, {survivors} survived")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
