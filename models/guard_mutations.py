"""Every small mistake that could be made inside a guard, one at a time."""

import ast
import copy
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

from attrs import frozen

from mcpfsm.core.rules.base import GuardedRule

_OFF_BY_ONE = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}


@frozen(eq=False)
class GuardMutant:
    name: str
    #: A guard, or a function that guards call.
    function: Any
    code: CodeType

    @contextmanager
    def applied(self) -> Iterator[None]:
        original, self.function.__code__ = self.function.__code__, self.code
        try:
            yield
        finally:
            self.function.__code__ = original


def guard_mutants(rules: Iterable[GuardedRule]) -> dict[GuardedRule, list[GuardMutant]]:
    """For each rule, the mutants of its guard and of what that calls among the rules' modules."""
    functions = {rule: _with_callees(rule.guard) for rule in rules}
    every = {function for each in functions.values() for function in each}
    mutants = {function: list(_mutants_of(function)) for function in every}
    return {rule: [m for f in each for m in mutants[f]] for rule, each in functions.items()}


def _with_callees(function: Any) -> list[FunctionType]:
    if not isinstance(function, FunctionType) or ".rules." not in function.__module__:
        return []
    function = inspect.unwrap(function)
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    callees = (each for callee in named if callee is not function for each in _with_callees(callee))
    return list(dict.fromkeys([function, *callees]))


def _mutants_of(function: FunctionType) -> Iterator[GuardMutant]:
    tree = ast.parse(inspect.getsource(function))
    for position, node in enumerate(ast.walk(tree)):
        for change, field, value in _changes(node):
            changed = copy.deepcopy(tree)
            setattr(list(ast.walk(changed))[position], field, value)
            module = compile(ast.fix_missing_locations(changed), "<mutant>", "exec")
            codes = (each for each in module.co_consts if isinstance(each, CodeType))
            code = next(each for each in codes if each.co_name == function.__name__)
            yield GuardMutant(f"{function.__name__}: {change}", function, code)


def _changes(node: ast.AST) -> Iterator[tuple[str, str, object]]:
    """Each change's name, the field of `node` to replace, and what to put there."""
    if isinstance(node, ast.If | ast.IfExp):
        yield f"never if {ast.unparse(node.test)}", "test", ast.Constant(False)
    elif isinstance(node, ast.BoolOp):
        neutral = ast.Constant(isinstance(node.op, ast.And))
        for dropped in node.values:
            values = [neutral, *(value for value in node.values if value is not dropped)]
            yield f"drop {ast.unparse(dropped)} from {ast.unparse(node)}", "values", values
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in _OFF_BY_ONE:
        operators = [_OFF_BY_ONE[type(node.ops[0])](), *node.ops[1:]]
        yield f"off by one in {ast.unparse(node)}", "ops", operators
