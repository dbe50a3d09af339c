"""Run an MCP server on stdin and stdout: the demo, or an mcpfsm.aio.Server of your own.

The demo has the tools echo(text), sleep(seconds) and greet().
"""

import argparse
import importlib
import importlib.util
import logging
import os
import sys
import traceback
from types import ModuleType

from ..aio import Server
from ..aio.stdio import claim_streams
from .common import CLEAN, UsageError

EXAMPLES = """\
  mcpfsm serve -v
  mcpfsm serve examples/mcp_core.py:server --tolerant"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        default="mcpfsm.aio.demo:server",
        metavar="MODULE:NAME",
        help="or FILE.py:NAME. NAME defaults to 'server'",
    )
    parser.add_argument(
        "--tolerant", action="store_true", help="serve the harmless forms of misbehaviour"
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="log each transition to stderr"
    )


def run(options: argparse.Namespace) -> int:
    claim_streams()  # Before the user's module can print.
    if options.verbose:
        logger = logging.getLogger("mcpfsm")
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
    server = _load(options.target)
    if options.tolerant:
        server.configure(tolerant=True)
    try:
        _ = server.config
    except ValueError as error:
        raise UsageError(f"{options.target}: {error}") from None
    server.run()
    return CLEAN


def _load(target: str) -> Server:
    source, _, name = target.rpartition(":") if ":" in target else (target, "", "server")
    is_file = source.endswith(".py")
    if is_file and not os.path.isfile(source):
        raise UsageError(f"there is no file {source}")
    sys.path.insert(0, os.path.abspath(os.path.dirname(source) if is_file else "."))
    try:
        namespace = vars(_import_file(source) if is_file else importlib.import_module(source))
    except Exception as error:
        raise UsageError(f"cannot load {source}: {_explain(error, source)}") from None
    if not isinstance(server := namespace.get(name), Server):
        servers = [key for key, value in namespace.items() if isinstance(value, Server)]
        hint = f" Try {source}:{servers[0]}" if servers else ""
        raise UsageError(f"{source} has no mcpfsm.aio.Server named {name!r}.{hint}")
    return server


def _import_file(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("__mcpfsm_server__", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _explain(error: Exception, source: str) -> str:
    """The error, and the last line of the user's own code that it passed through."""
    stem = source.removesuffix(".py").replace("/", ".").rpartition(".")[2]
    frames = [f for f in traceback.extract_tb(error.__traceback__) if stem in f.filename]
    where = f" (line {frames[-1].lineno} of {frames[-1].filename})" if stem and frames else ""
    return f"{type(error).__name__}: {error}{where}"
