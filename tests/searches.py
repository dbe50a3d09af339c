"""A long random search runs briefly in `make test`, and in full among the slow tests."""

import pytest
from hypothesis import settings


def briefly_and_in_full(brief, full=100):
    """Gives the test `examples`, the number to try. The profile "thorough" raises the full one."""
    in_full = pytest.param(max(full, settings().max_examples), marks=pytest.mark.slow, id="full")
    return pytest.mark.parametrize("examples", [pytest.param(brief, id="brief"), in_full])
