"""How much memory a reader holds, to the byte and the same in every run."""

import gc
import sys
from types import FunctionType, ModuleType


def bytes_held_by(root):
    """Unlike `tracemalloc`, this does not count what the test runner's own threads allocate."""
    seen, waiting = {}, [root]
    while waiting:
        each = waiting.pop()
        if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
            seen[id(each)] = each
            waiting += gc.get_referents(each)
    return sum(map(sys.getsizeof, seen.values()))
