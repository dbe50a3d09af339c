"""Writes docs/reference/signatures.md from the source. `make diagrams` runs it.

Signatures are read from the source's text, since each version of Python prints annotations in its
own way. A class's member is listed if the API reference names it, which is what makes it public.
"""

import ast
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import attrs

REFERENCE = Path(__file__).parent / "reference"
PAGE = REFERENCE / "signatures.md"
_PACKAGES = ("", ".http", ".aio", ".aio.http", ".sdk", ".trace", ".diagram", ".verify")
_INTRODUCTION = """\
# Signatures

<!-- Written by `make diagrams` from the source. -->

Every public function and class, as it is declared. [The API](api.md) says what each is for.
`Json` is `dict[str, Any]`, `RequestId` is `int | str`, and a default shown as `...` is an empty or
stock value. A class with no parameters shown is one that mcpfsm makes and hands to you.
Constants, plain attributes, `vocabulary` and `strategies` are described only in the API.
"""
_WIDTH = 100
_MADE_BY_MCPFSM = {"Call", "Message", "Peer", "RemoteTask", "Request", "Session", "Task"}
_MADE_BY_MCPFSM |= {"ClientExchange", "Delivery", "Exchange", "Finished", "Firing", "HttpRule"}
_MADE_BY_MCPFSM |= {"ClientMachine", "ServerMachine"}


def _documented(cls: type, package: str) -> set[str]:
    """The names in the class's rows of the API reference. One with no row has a whole section."""
    section = (REFERENCE / "api.md").read_text().partition(f"## `{package}`")[2].split("\n## ")[0]
    names = {base.__name__ for base in cls.__mro__}
    rows = [row for row in section.splitlines() if names & _names_in(row.partition(" | ")[0])]
    rows = [row for row in rows if row.startswith("|")]
    return _names_in("\n".join(rows) or section)


def _names_in(text: str) -> set[str]:
    spans = re.findall(r"`([^`\n]+)`", text)
    return {word for span in spans for word in re.findall(r"\w+", re.sub(r"\(.*", "", span))}


@cache
def _statements(module: str) -> dict[str, Any]:
    body = ast.parse(inspect.getsource(sys.modules[module])).body
    return {node.name: node for node in body if hasattr(node, "name")}


def _bodies(cls: type) -> Iterator[ast.stmt]:
    """The statements of the class, and then of those of its bases that are ours."""
    for base in cls.__mro__:
        if base.__module__.startswith("mcpfsm") and base.__name__ in _statements(base.__module__):
            yield from _statements(base.__module__)[base.__name__].body


def _call(head: str, parameters: list[str], tail: str = "") -> list[str]:
    if len(line := f"{head}({', '.join(parameters)}){tail}") <= _WIDTH - 4:
        return [line]
    return [f"{head}(", *(f"    {each}," for each in parameters), f"){tail}"]


def _parameter(argument: ast.arg, default: ast.expr | None = None, stars: str = "") -> str:
    text = stars + ast.unparse(argument)
    return f"{text} = {ast.unparse(default)}" if default else text


def _parameters(function: Any) -> list[str]:
    args = function.args
    positional = [*args.posonlyargs, *args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    listed = list(map(_parameter, positional, defaults))
    if args.vararg or args.kwonlyargs:
        listed.append(_parameter(args.vararg, stars="*") if args.vararg else "*")
    listed += map(_parameter, args.kwonlyargs, args.kw_defaults)
    listed += [_parameter(args.kwarg, stars="**")] if args.kwarg else []
    return [each for each in listed if each not in ("self", "cls")]


def _function(node: Any) -> list[str]:
    returns = ast.unparse(node.returns)
    if any(ast.unparse(each).endswith("property") for each in node.decorator_list):
        return [f"{node.name}: {returns}"]
    keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    lines = _call(f"{keyword} {node.name}", _parameters(node), f" -> {returns}")
    return [*(f"@{ast.unparse(each)}" for each in node.decorator_list), *lines]


def _fields(cls: type, declared: dict[str, Any]) -> list[str]:
    """The parameters of an attrs class or a named tuple, whose `__init__` has no source."""
    listed: list[str] = []
    for name, parameter in inspect.signature(cls).parameters.items():
        if name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in listed:
            listed.append("*")
        field = declared.get(name) or declared[f"_{name}"]
        text = f"{name}: {ast.unparse(field.annotation)}"
        default = parameter.default
        is_plain = isinstance(default, str | int | float | None) or default == ()
        is_enum = isinstance(default, Enum) and default is not attrs.NOTHING
        shown = f"{type(default).__name__}.{default.name}" if is_enum else None
        if default is not parameter.empty:
            text += f" = {shown or (repr(default) if is_plain else '...')}"
        listed.append(text)
    return listed


def _class(cls: type, package: str) -> list[str]:
    if issubclass(cls, Enum):
        return [f"class {cls.__name__}: {', '.join(cls.__members__)}"]
    functions: dict[str, Any] = {}
    declared: dict[str, Any] = {}
    for node in _bodies(cls):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            functions.setdefault(node.name, node)
        elif isinstance(node, ast.AnnAssign):
            declared.setdefault(ast.unparse(node.target), node)
    public = _documented(cls, package)
    if cls.__name__ in _MADE_BY_MCPFSM:
        for node in functions["__init__"].body if "__init__" in functions else ():
            if isinstance(node, ast.AnnAssign):
                declared.setdefault(ast.unparse(node.target).removeprefix("self."), node)
        lines = [f"class {cls.__name__}"]
        for name, node in declared.items():
            lines += [f"    {name}: {ast.unparse(node.annotation)}"] if name in public else []
    elif attrs.has(cls) or issubclass(cls, tuple):
        lines = _call(f"class {cls.__name__}", _fields(cls, declared))
    elif "__init__" in functions:
        lines = _call(f"class {cls.__name__}", _parameters(functions["__init__"]))
    elif declared:
        keys = [f"{name}: {ast.unparse(node.annotation)}" for name, node in declared.items()]
        lines = _call(f"class {cls.__name__}", keys)
    else:
        lines = [f"class {cls.__name__}({cls.__bases__[0].__name__})"]
    for name, node in functions.items():
        if not name.startswith("_") and name in public:
            lines += (f"    {line}" for line in _function(node))
    return lines


def page() -> str:
    lines = [_INTRODUCTION]
    for package in (importlib.import_module(f"mcpfsm{name}") for name in _PACKAGES):
        lines += [f"## `{package.__name__}`\n", "```text"]
        for value in (getattr(package, name) for name in sorted(package.__all__)):
            if inspect.isclass(value):
                lines += [*_class(value, package.__name__), ""]
            elif inspect.isfunction(value):
                lines += [*_function(_statements(value.__module__)[value.__name__]), ""]
        lines[-1] = "```\n"
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
