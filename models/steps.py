"""The steps that the model of a table takes, as committed. Reading them needs no Spin."""

from __future__ import annotations

from pathlib import Path

from models.spin import Result, build, search

HEADER = "state,input,effect,next_state"


def path_of(model: str) -> Path:
    return Path(__file__).with_name(f"{model}_graph.csv")


def load(model: str) -> set[tuple[str, ...]]:
    lines = path_of(model).read_text(encoding="utf-8").splitlines()
    return {tuple(line.split(",")) for line in lines[1:]}


def check(model: str, root: Path, write: bool) -> list[Result]:
    found = search(build(root, f"{model}.pml", ["GRAPH"], "-DSAFETY", "-DNOCLAIM", "-DPRINTF"))
    if found.error:
        return [Result(False, f"graph: {found.error}")]
    lines = (line.split() for line in found.output.splitlines() if line.startswith("STEP "))
    steps = {tuple(words[1:]) for words in lines}
    if write:
        rows = sorted(",".join(step) for step in steps)
        path_of(model).write_text("\n".join([HEADER, *rows, ""]), encoding="utf-8")
    same = path_of(model).exists() and steps == load(model)
    text = f"graph: {len(steps)} steps"
    return [Result(same, text if same else f"{text}; differs, so run with --write")]
