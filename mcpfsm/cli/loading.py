"""Finding an object in the user's own code, named as `FILE.py:name` or `module:name`."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, cast

from .common import UsageError

T = TypeVar("T")


def load(target: str, kind: type[T], default_name: str, described_as: str) -> T:
    return cast(T, find(target, lambda value: isinstance(value, kind), default_name, described_as))


def find(
    target: str, fits: Callable[[object], bool], default_name: str, described_as: str
) -> object:
    source, _, name = target.rpartition(":")
    if not source or name.endswith(".py"):  # The colon, if any, is that of a drive such as C:.
        source, name = target, default_name
    is_file = source.endswith(".py")
    if is_file and not os.path.isfile(source):
        raise UsageError(f"there is no file {source}")
    sys.path.insert(0, os.path.abspath(os.path.dirname(source) if is_file else "."))
    try:
        namespace = vars(_import_file(source) if is_file else importlib.import_module(source))
    except Exception as error:
        raise UsageError(f"cannot load {source}: {_explain(error, source)}") from None
    if not fits(found := namespace.get(name)):
        others = [key for key, value in namespace.items() if fits(value)]
        hint = f" Try {source}:{others[0]}" if others else ""
        raise UsageError(f"{source} has no {described_as} named {name!r}.{hint}")
    return found


def _import_file(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("__mcpfsm_server__", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _explain(error: Exception, source: str) -> str:
    """The error, and the last line of the user's own code that it passed through."""
    stem = os.path.basename(source).removesuffix(".py").rpartition(".")[2]
    frames = [f for f in traceback.extract_tb(error.__traceback__) if stem in f.filename]
    where = f" (line {frames[-1].lineno} of {frames[-1].filename})" if stem and frames else ""
    return f"{type(error).__name__}: {error}{where}"
