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
    """Run an async test in a simulation, which has to end with no stray exception.

    A test whose first parameter is `sim` is given the simulation.
    """
    signature = inspect.signature(test)
    wants_sim = "sim" in signature.parameters

    @functools.wraps(test)
    def run(*args, **kwargs):
        with Simulation() as sim:
            sim.run(test(*[sim] * wants_sim, *args, **kwargs))
        assert not sim.errors, sim.errors[0]

    fixtures = [each for each in signature.parameters.values() if each.name != "sim"]
    run.__signature__ = signature.replace(parameters=fixtures)
    return run
