"""Draw a state machine or, given a trace or a log, its traffic.

With -o FILE.html it writes one page to explore or to step through, which needs no network.
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ..core.connection import ConnectionState
from ..core.lifecycle import Lifecycle
from ..core.vocabulary import VERSIONS
from ..core.workflows.workflow import Workflow
from ..diagram import machine_diagram, sequence_diagram, state_diagram, trace_page
from ..diagram.draw import MACHINE_NAMES, Format
from ..diagram.player import MOST_STEPS
from .common import CLEAN, UsageError, suggestion
from .files import records_in, write
from .loading import load
from .pictures import FORMAT_OF_SUFFIX, drawn

EXAMPLES = """\
  mcpfsm diagram -o machine.html
  mcpfsm diagram --detailed --revision 2025-11-25 -o lifecycle.svg
  mcpfsm diagram --detailed --lifecycle shop.py:lifecycle
  mcpfsm diagram --machine task
  mcpfsm diagram --machine shop.py:orders -o orders.svg
  mcpfsm diagram trace.jsonl -o run.html"""

_MOST_IN_A_PICTURE = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a trace or a log; - is stdin")
    add("-o", "--output", type=Path, help="write here, not to stdout")
    add(
        "--format",
        choices=["mermaid", "dot", "svg", "png", "html"],
        help="default: by the output's suffix, else mermaid. png needs Graphviz",
    )
    add(
        "--machine",
        metavar="NAME",
        help=f"{', '.join(MACHINE_NAMES)}, or a Workflow as FILE.py:NAME (default: lifecycle)",
    )
    add("--detailed", action="store_true", help="show what each state serves and refuses")
    add(
        "--lifecycle",
        metavar="FILE.py[:NAME]",
        help="your own Lifecycle, whose guards are then marked (default name: lifecycle)",
    )
    add("--revision", choices=VERSIONS, help="show one revision only")
    add(
        "--highlight",
        type=str.upper,
        choices=[state.value for state in ConnectionState],
        help="mark a state",
    )
    add(
        "--limit",
        type=int,
        help=f"the most records of FILE (default: {_MOST_IN_A_PICTURE}; in a page, {MOST_STEPS})",
    )


def run(options: argparse.Namespace) -> int:
    output: Path | None = options.output
    suffix = output.suffix.lower() if output else ""
    if options.format is None and suffix in (".pdf", ".jpg", ".jpeg", ".gif"):
        raise UsageError(f"cannot draw a {suffix} file. Use .html, .svg, .png, .dot or .mmd")
    format = options.format or FORMAT_OF_SUFFIX.get(suffix, "mermaid")
    if format == "png" and output is None and sys.stdout.isatty():
        raise UsageError("a PNG is not for a terminal. Add -o FILE.png")
    is_of_lifecycle = not options.file and options.machine in (None, "lifecycle")
    for name in ("detailed", "revision", "highlight", "lifecycle"):
        if getattr(options, name) and not is_of_lifecycle:
            raise UsageError(f"--{name} is for the lifecycle's state diagram")
    if options.file:
        picture = _traffic(options, format).encode()
    else:
        picture = drawn(lambda format: _machine(options, format), format)
    if output is None:
        sys.stdout.buffer.write(picture)
    else:
        write(output, picture)
    return CLEAN


def _traffic(options: argparse.Namespace, format: str) -> str:
    if options.machine:
        raise UsageError("give a FILE or --machine, not both")
    if format in ("dot", "png"):
        raise UsageError("a trace is drawn as Mermaid, SVG or HTML")
    if options.limit is not None and options.limit < 1:
        raise UsageError("--limit is at least 1")
    if options.output and options.output.resolve() == Path(options.file).resolve():
        raise UsageError(f"the diagram would overwrite {options.file}")
    records = records_in(options.file)
    if format == "html":
        title = "Trace" if options.file == "-" else Path(options.file).name
        return trace_page(records, title=title, limit=options.limit or MOST_STEPS)
    limit = options.limit or _MOST_IN_A_PICTURE
    return sequence_diagram(records, limit=limit, format="svg" if format == "svg" else "mermaid")


def _machine(options: argparse.Namespace, format: Format) -> str:
    name = options.machine or "lifecycle"
    if name == "lifecycle":
        return state_diagram(
            format,
            detailed=options.detailed,
            revision=options.revision,
            highlight=ConnectionState(options.highlight) if options.highlight else None,
            lifecycle=options.lifecycle and _load(options.lifecycle, Lifecycle),
        )
    if name in MACHINE_NAMES:
        return machine_diagram(name, format)
    if ":" not in name and not name.endswith(".py"):
        hint = suggestion(name, MACHINE_NAMES, "machines")
        raise UsageError(f"there is no machine {name!r}, and a Workflow is FILE.py:NAME. {hint}")
    try:
        return machine_diagram(_load(name, Workflow), format)
    except (TypeError, ValueError) as error:  # What a server would say of this workflow.
        raise UsageError(str(error)) from None


def _load(target: str, kind: type) -> Any:
    with redirect_stdout(sys.stderr):  # What the file prints must not enter the diagram.
        return load(target, kind, kind.__name__.lower(), f"mcpfsm.{kind.__name__}")
