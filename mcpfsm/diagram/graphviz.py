"""DOT to an image."""

import subprocess
from typing import Literal


class GraphvizError(RuntimeError):
    """Graphviz is missing, or it failed."""


def render(dot: str, format: Literal["svg", "png"] = "svg") -> bytes:
    """Lay out DOT text, such as `state_diagram("dot")`, with Graphviz's `dot` program."""
    try:
        done = subprocess.run(["dot", f"-T{format}"], input=dot.encode(), capture_output=True)
    except FileNotFoundError:
        raise GraphvizError(
            f"{format.upper()} needs Graphviz's `dot` program: `apt install graphviz` or "
            "`brew install graphviz`."
        ) from None
    if done.returncode:
        raise GraphvizError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
