import functools
import inspect
from importlib.util import find_spec

import pytest

from mcpfsm.verify.simulator.plan import Plan
from mcpfsm.verify.simulator.simulation import Simulation

needs_lupa = pytest.mark.skipif(not find_spec("lupa"), reason="Redis in memory needs lupa")


def can_run(seed):
    return not Plan.of(seed).has_redis or find_spec("lupa") is not None


def simulated(test):
    """Run `async def test(sim, ...)` in a simulation, which has to end with no stray exception."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with Simulation() as sim:
            sim.run(test(sim, *args, **kwargs))
        assert not sim.errors, sim.errors[0]

    signature = inspect.signature(test)  # So that pytest looks for no fixture named `sim`.
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run
