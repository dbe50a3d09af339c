"""The steps that `subscription.pml` takes, as committed. Reading them needs no Spin."""

from __future__ import annotations

from pathlib import Path

from models.spin import Result, build, search

PATH = Path(__file__).with_name("subscription_graph.csv")
HEADER = "state,input,effect,next_state"


def load() -> set[tuple[str, ...]]:
    return {tuple(line.split(",")) for line in PATH.read_text(encoding="utf-8").splitlines()[1:]}


def check(root: Path, write: bool) -> list[Result]:
    found = search(build(root, "subscription.pml", ["GRAPH"], "-DSAFETY", "-DNOCLAIM", "-DPRINTF"))
    if found.error:
        return [Result(False, f"graph: {found.error}")]
    lines = (line.split() for line in found.output.splitlines() if line.startswith("STEP "))
    steps = {tuple(words[1:]) for words in lines}
    if write:
        rows = sorted(",".join(step) for step in steps)
        PATH.write_text("\n".join([HEADER, *rows, ""]), encoding="utf-8")
    same = PATH.exists() and steps == load()
    text = f"graph: {len(steps)} steps"
    return [Result(same, text if same else f"{text}; differs, so run with --write")]
