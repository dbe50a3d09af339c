import ast
import importlib
import inspect
import re
import subprocess
import sys
import textwrap
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import find_spec, resolve_name
from pathlib import Path

import pytest

from mcpfsm.verify.play.moves import moves_of
from tests.wire import ROOT

REFERENCE = ROOT / "docs/reference"
MAY_IMPORT = {
    "core": set(),
    "system": set(),
    "http": {"core"},
    "monitor": {"core", "http"},
    "trace": {"system", "core", "http", "monitor"},
    "diagram": {"core", "http", "monitor", "trace"},
    "aio": {"system", "core", "http", "monitor", "trace"},
    "sdk": {"core", "aio"},
    "verify": {"system", "core", "http", "monitor", "trace", "diagram", "aio"},
    "cli": {"system", "core", "http", "monitor", "trace", "diagram", "aio", "verify"},
}
IO_MODULES = {
    "asyncio",
    "io",
    "os",
    "pathlib",
    "select",
    "socket",
    "subprocess",
    "sys",
    "threading",
}
PUBLIC = [
    "mcpfsm",
    *(f"mcpfsm.{name}" for name in ("http", "aio", "aio.http", "trace", "diagram", "verify")),
    "mcpfsm.sdk",
]


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@cache
def nodes_in(path):
    """The imports, comparisons and calls."""
    kinds = ast.Import | ast.ImportFrom | ast.Compare | ast.Call
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kinds)]


def imports_in(path):
    """Every import, wherever it stands: in a function, or under `TYPE_CHECKING`."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in nodes_in(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def imports_of(layer):
    for path in (ROOT / "mcpfsm" / layer).rglob("*.py"):
        yield from imports_in(path)


def test_no_imports_form_a_circle():
    paths = {module_of(path): path for path in ROOT.glob("mcpfsm/**/*.py")}
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports_in(path)}
        for module, path in paths.items()
    }
    assert "mcpfsm.core.table" in graph["mcpfsm.core.lifecycle"]
    TopologicalSorter(graph).prepare()  # Raises, and names the circle.


def test_no_code_compares_with_the_id_of_a_rule():
    ids = set(re.findall(r"^\| \[?`([\w-]+)`", (REFERENCE / "rules.md").read_text(), re.M))
    ids -= {"jsonrpc"}  # Which is also a member of every message.
    assert "initialize-first" in ids
    compared = [
        f"{path.name}: {ast.unparse(node)}"
        for path in ROOT.glob("mcpfsm/**/*.py")
        for node in nodes_in(path)
        if isinstance(node, ast.Compare)
        and any(isinstance(part, ast.Constant) and part.value in ids for part in ast.walk(node))
    ]
    assert compared == []


def calls_in(path):
    """The last name in each call: `violation` for `rule.violation(...)`."""
    calls = (node.func for node in nodes_in(path) if type(node) is ast.Call)
    return {getattr(called, "attr", None) or getattr(called, "id", None) for called in calls}


def test_only_the_monitor_judges_a_recording():
    judging = {"Observer", "observe", "observe_eof"}
    judging |= {"violation", "Violation", "Breach", "Complaint", "judge"}
    judges = {
        module_of(path)
        for layer in ("monitor", "trace", "diagram", "verify", "cli")
        for path in (ROOT / "mcpfsm" / layer).rglob("*.py")
        if calls_in(path) & judging
    }
    outside = {name for name in judges if not name.startswith("mcpfsm.monitor.")}
    assert judges - outside
    # These two put what a host's log says in words under a rule. They judge no message.
    assert outside == {"mcpfsm.trace.diagnosis", "mcpfsm.trace.history"}


@pytest.mark.parametrize("role", ["as_client", "as_server"])
def test_the_fixed_pass_makes_only_the_moves_of_the_search(role):
    module = importlib.import_module(f"mcpfsm.verify.play.{role}.player")
    player = getattr(module, "ClientPlayer" if role == "as_client" else "ServerPlayer")
    methods = {
        name: ast.parse(textwrap.dedent(inspect.getsource(method)))
        for name, method in inspect.getmembers(player, inspect.isfunction)
    }
    sending = {"take"}
    while more := {name for name in methods if attributes_in(methods[name]) & sending} - sending:
        sending |= more
    moves = {each.play.__name__ for each in moves_of(player)}
    folder = Path(module.__file__).parent
    paths = [*folder.glob("fixed_pass.py"), *folder.glob("fixed_pass/*.py")]
    used = {name for path in paths for name in attributes_in(ast.parse(path.read_text()))}
    assert len(used & moves) > 10
    assert used & sending <= moves


def attributes_in(tree):
    return {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}


def test_the_monitor_reads_no_clock_and_draws_no_chance():
    used = {name.split(".")[0] for name in imports_of("monitor")}
    assert not used & {"time", "datetime", "random", "secrets", "uuid"}


def test_every_package_has_its_place():
    assert {path.parent.name for path in ROOT.glob("mcpfsm/*/__init__.py")} == set(MAY_IMPORT)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_down(layer):
    used = {name.split(".")[1] for name in imports_of(layer) if name.startswith("mcpfsm.")}
    assert used <= {layer, "__version__", *MAY_IMPORT[layer]}


@pytest.mark.parametrize("layer", ["core", "http", "monitor"])
def test_the_lower_layers_do_no_io(layer):
    assert not {name.split(".")[0] for name in imports_of(layer)} & IO_MODULES


def test_the_base_install_loads_no_extra():
    modules = [f"mcpfsm.cli.{path.stem}" for path in ROOT.glob("mcpfsm/cli/[a-z]*.py")]
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    extras = {"hypothesis", "httpx2", "redis", "uvicorn", "httptools", "mcp", "fastmcp", "anyio"}
    assert all(find_spec(name) for name in extras)  # Or a misspelt name would always pass.
    assert not {*extras, "uvloop"} & set(loaded)


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_api_is_in_the_reference(package):
    reference = (REFERENCE / "api.md").read_text().partition(f"## `{package}`")[2].split("\n## ")[0]
    names = importlib.import_module(package).__all__
    assert [name for name in names if f"`{name}" not in reference] == []


def test_the_vocabulary_is_a_module():
    assert importlib.import_module("mcpfsm.vocabulary").INVALID_PARAMS == -32602
