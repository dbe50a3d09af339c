"""Draw the lifecycle's state diagram or, given a trace or a log, its sequence diagram."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from ..core.connection import ConnectionState
from ..core.lifecycle import Lifecycle
from ..core.vocabulary import VERSIONS
from ..diagram import GraphvizError, render, sequence_diagram, state_diagram
from .common import CLEAN, UsageError
from .files import records_in
from .loading import load

EXAMPLES = """\
  mcpfsm diagram
  mcpfsm diagram --detailed --revision 2025-11-25 -o lifecycle.svg
  mcpfsm diagram --detailed --lifecycle shop.py:lifecycle
  mcpfsm diagram trace.jsonl"""

_FORMAT_OF_SUFFIX = {".dot": "dot", ".gv": "dot", ".svg": "svg", ".png": "png"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a trace or a log; - is stdin")
    parser.add_argument("-o", "--output", type=Path, help="write here, not to stdout")
    parser.add_argument(
        "--format",
        choices=["mermaid", "dot", "svg", "png"],
        help="default: by the output's suffix, else mermaid. svg and png need Graphviz",
    )
    parser.add_argument("--detailed", action="store_true", help="show every message and guard")
    parser.add_argument(
        "--lifecycle",
        metavar="FILE.py[:NAME]",
        help="your own Lifecycle, whose guards --detailed then shows (default name: lifecycle)",
    )
    parser.add_argument("--revision", choices=VERSIONS, help="show one revision only")
    parser.add_argument(
        "--highlight",
        type=str.upper,
        choices=[s.value for s in ConnectionState],
        help="mark a state",
    )
    parser.add_argument(
        "--limit", type=int, default=200, help="the most records of FILE to draw (default: 200)"
    )


def run(options: argparse.Namespace) -> int:
    output: Path | None = options.output
    format = options.format or _FORMAT_OF_SUFFIX.get(output.suffix.lower() if output else "")
    if format is None and output and output.suffix.lower() in (".pdf", ".jpg", ".jpeg", ".gif"):
        raise UsageError(f"cannot draw a {output.suffix} file. Use .svg, .png, .dot or .mmd")
    if format == "png" and output is None and sys.stdout.isatty():
        raise UsageError("a PNG is not for a terminal. Add -o FILE.png")
    picture = _sequence(options, format) if options.file else _states(options, format)
    if output is None:
        sys.stdout.buffer.write(picture)
        return CLEAN
    try:
        output.write_bytes(picture)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None
    return CLEAN


def _sequence(options: argparse.Namespace, format: str | None) -> bytes:
    if format not in (None, "mermaid"):
        raise UsageError("a sequence diagram is Mermaid text only. Mermaid's mmdc can render it")
    if options.detailed or options.revision or options.highlight or options.lifecycle:
        raise UsageError(
            "--detailed, --revision, --highlight and --lifecycle are for the state diagram"
        )
    if options.limit < 1:
        raise UsageError("--limit is at least 1")
    if options.output and options.output.resolve() == Path(options.file).resolve():
        raise UsageError(f"the diagram would overwrite {options.file}")
    return sequence_diagram(records_in(options.file), limit=options.limit).encode()


def _states(options: argparse.Namespace, format: str | None) -> bytes:
    lifecycle = None
    if options.lifecycle:
        with redirect_stdout(sys.stderr):  # What the file prints must not enter the diagram.
            lifecycle = load(options.lifecycle, Lifecycle, "lifecycle", "mcpfsm.Lifecycle")
    text = state_diagram(
        "mermaid" if format in (None, "mermaid") else "dot",
        detailed=options.detailed,
        revision=options.revision,
        highlight=ConnectionState(options.highlight) if options.highlight else None,
        lifecycle=lifecycle,
    )
    try:
        if format == "svg" or format == "png":
            return render(text, "svg" if format == "svg" else "png")
    except GraphvizError as error:
        raise UsageError(str(error)) from None
    return text.encode()
