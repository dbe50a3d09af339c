"""The heap of deadlines and the memory of ended ids, each against a plain dict."""

import random

import pytest

from mcpfsm.core.deadlines import Deadlines
from mcpfsm.core.ledger import Endings
from mcpfsm.core.message import Ending


@pytest.mark.parametrize("seed", range(20))
def test_the_next_deadline_is_the_earliest_through_every_compaction(seed):
    chance, deadlines, due = random.Random(seed), Deadlines(), {}
    for request in range(300):
        due[request] = chance.uniform(1, 1000)
        deadlines.start(request, 0, due[request], 0)
    for request in chance.sample(list(due), 280):
        deadlines.stop(request)
        del due[request]
        assert deadlines.next() == min(due.values())
    assert list(iter(lambda: deadlines.pop_expired(1000), None)) == sorted(due, key=due.get)


def test_stopped_deadlines_behind_an_earlier_one_are_not_kept():
    deadlines = Deadlines()
    deadlines.start("first", 0, 1, 0)
    for request in range(1000):
        deadlines.start(request, 0, 60, 0)
        deadlines.stop(request)
    assert len(deadlines._heap) < 50


def test_the_latest_ids_are_remembered_through_every_rotation():
    size = 4
    endings = Endings(size)
    for latest in range(5 * size):
        endings.put(latest, Ending.CANCELLED)
        known = [each for each in range(latest + 1) if endings.get(each)]
        assert known[-size:] == list(range(latest + 1))[-size:]
        assert len(known) <= 2 * size
        assert endings.complete == (len(known) == latest + 1)


def test_an_ids_latest_ending_hides_its_earlier_one():
    endings = Endings(2)
    for key, ending in (1, Ending.CANCELLED), (2, Ending.CANCELLED), (1, Ending.ANSWERED):
        endings.put(key, ending)
    assert endings.get(1) is Ending.ANSWERED
