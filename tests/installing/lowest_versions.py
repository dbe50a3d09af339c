"""Prints pip constraints that hold each dependency to the lowest version that it is declared at."""

import re
import tomllib
from itertools import chain
from pathlib import Path


def constraints(project):
    extras = project["optional-dependencies"].values()
    for requirement in sorted({*project["dependencies"], *chain(*extras)}):
        name = re.match(r"[\w.-]+", requirement)[0]
        if name == project["name"]:
            continue
        lowest = re.search(r">= *([\w.]+)", requirement.partition(";")[0])
        if lowest is None:
            raise SystemExit(f"pyproject.toml gives no lowest version in {requirement!r}.")
        yield f"{name}=={lowest[1]}"


if __name__ == "__main__":
    pyproject = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    print(*constraints(pyproject["project"]), sep="\n")
