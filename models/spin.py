"""Compile a Promela model into a verifier, and run its search."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class CouldNotRun(Exception):
    """Spin, the compiler or a verifier failed, so nothing is known."""


class Result(NamedTuple):
    passed: bool
    text: str


class Search(NamedTuple):
    states: int
    error: str
    output: str


def run(directory: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CouldNotRun(f"{' '.join(command)}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def build(root: Path, model: str, defines: Iterable[str], *options: str, claim: str = "") -> Path:
    """Compile a verifier in a directory of its own. `claim` is added to the model's."""
    directory = Path(tempfile.mkdtemp(dir=root))
    for source in HERE.glob("*.pml"):
        shutil.copy(source, directory)
    with (directory / model).open("a") as text:
        print(claim, file=text)
    run(directory, "spin", *(f"-D{name}" for name in defines), "-a", model)
    # Each fault needs a verifier, and the searches are short: gcc would take longer than they do.
    run(directory, "tcc", "-w", "-DNOREDUCE", *options, "-o", "pan", "pan.c")
    return directory


def search(directory: Path, *options: str) -> Search:
    output = run(directory, "./pan", "-n", "-m200000", "-w20", *options)
    states = re.search(r"(\d+) states, stored", output)
    error = re.search(r"^pan:1: (.*)", output, re.MULTILINE)
    cut_short = "depth too small" in output or "Search not completed" in output
    if not states or (not error and (cut_short or "errors: 0" not in output)):
        raise CouldNotRun(f"the search was not exhaustive\n{output[-2000:]}")
    return Search(int(states[1]), error[1] if error else "", output)
