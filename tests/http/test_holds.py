"""Work that outlasts its request: what it keeps alive, and what it must not hold up."""

import pytest

from mcpfsm import Closed, Notification
from mcpfsm.http.server import sessions
from tests.http.bare import Worker
from tests.http.harness import INITIALIZED, call, initialize

ROOTS_CHANGED = b'{"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}'


def open_session(worker):
    opening = initialize()
    opening["params"]["capabilities"] = {"roots": {"listChanged": True}}
    session = {"mcp-session-id": worker.send("POST", opening).headers["mcp-session-id"]}
    worker.send("POST", INITIALIZED, session)
    return session


def notify(worker, session):
    """The delivery of a notification, with no tick after it."""
    exchange = worker.endpoint.open("POST", {"Host": "localhost", **session})
    worker.endpoint.receive(exchange, ROOTS_CHANGED)
    (delivery,) = worker.endpoint.tick()
    assert isinstance(delivery.event, Notification)
    return delivery


def closed_count(worker):
    return sum(isinstance(event, Closed) for event, _ in worker.events)


def test_work_of_ended_sessions_does_not_stop_others_from_expiring(monkeypatch):
    monkeypatch.setattr(sessions, "_CLOSING_AT_ONCE", 1)
    worker = Worker(idle_timeout=10)
    busy, _ = open_session(worker), open_session(worker)
    notify(worker, busy).hold()
    assert worker.send("DELETE", headers=busy).status == 204
    worker.wait(11)
    assert closed_count(worker) == 2


@pytest.mark.parametrize("steps", [["release"], ["hold", "release", "release"]])
def test_a_needless_release_does_not_let_a_busy_session_expire(steps):
    worker = Worker(idle_timeout=10)
    session = open_session(worker)
    worker.send("POST", call("slow"), session)
    deliveries = []
    for _ in range(3):
        deliveries.append(notify(worker, session))
        for step in steps:
            getattr(deliveries[-1], step)()
    worker.wait(11)
    assert closed_count(worker) == 0
    worker.respond(worker.calls[0], {"content": []})
    worker.wait(11)
    assert closed_count(worker) == 1


def test_a_hold_that_comes_too_late_is_an_error():
    worker = Worker()
    delivery = notify(worker, open_session(worker))
    worker.tick()
    with pytest.raises(RuntimeError, match="before the next tick"):
        delivery.hold()
