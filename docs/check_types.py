"""Type-checks the docs' Python examples with mypy and with pyright. `make lint` runs it.

Each example becomes a file whose lines are numbered as in its page, and each checker runs once for
all of them. An example need not annotate everything, so this is what a user gets from each checker
by default, with mypy also looking inside functions that have no annotations.
"""

import json
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), ROOT / "models/README.md"]
#: The same on each run, so that mypy's cache is of use.
FOLDER = ROOT / ".tools/doc-examples"


def write_examples() -> list[Path]:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        name = re.sub(r"\W", "_", str(page.relative_to(ROOT)))
        for number, block in enumerate(re.finditer(r"^```python\n(.*?)^```", text, re.M | re.S)):
            padding = "\n" * text.count("\n", 0, block.start(1))
            (FOLDER / f"{name}_{number}.py").write_text(padding + block[1], encoding="utf-8")
    return sorted(FOLDER.glob("*.py"))


def mypy(examples: list[Path]) -> list[str | Path]:
    options = ["--config-file=", "--check-untyped-defs", "--follow-imports=silent"]
    return [sys.executable, "-m", "mypy", *options, "--cache-dir=.mypy_cache/docs", *examples]


def pyright() -> list[str | Path]:
    """Node runs the copy that is in the wheel. The package's own launcher could download things."""
    (FOLDER / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    script = str(files("pyright") / "dist/index.js")
    return ["node", script, "--project", FOLDER, "--pythonpath", sys.executable]


def main() -> int:
    commands = [mypy(write_examples()), pyright()]
    return max(subprocess.run(each, cwd=ROOT, check=False).returncode for each in commands)


if __name__ == "__main__":
    sys.exit(main())
