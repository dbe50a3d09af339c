"""What has to hold in every run. Each function yields the ways in which one run broke it.

They judge by what users were told, what tools did and what was on the wire, and never by mcpfsm's
own state. Each counts the cases that put it to the test in `seen`, so that it cannot pass for want
of any.
"""

import asyncio
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator

from ...aio import RpcError
from ...core.rules.requests import cancel_race
from ...core.violation import Level, LocalProtocolError
from ...core.vocabulary import member
from ...http.rules import VERSION_HEADER
from ...trace import check
from ...trace.rules import CONNECTION_RULES
from .plan import FAULTS, USERS, Tier
from .scenario import Scenario
from .shop import secret_of
from .user import FAILURES, Order
from .web import RETRY_AFTER_SECONDS, Exchange

#: Pauses that double from a tenth of a second up to five make twelve attempts in this time.
_WINDOW_SECONDS, _MOST_ATTEMPTS = 30, 12


def one_outcome(run: Scenario) -> Iterator[str]:
    """A call ends, with its own result or a documented error. With no fault, it succeeds."""
    yield from (f"{order.tag} never ended" for order in run.unanswered)
    for order in run.unserved:
        yield f"{order.tag} still fails, long after the faults: {order.outcome!r}"
    for order in _orders(run):
        outcome = order.outcome
        if isinstance(outcome, dict):
            run.books.seen["a call has a result"] += 1
            if outcome.get("content") != [{"type": "text", "text": order.expected}]:
                yield f"{order.tag} has the wrong result: {outcome}"
        elif isinstance(outcome, asyncio.CancelledError) and not order.is_patient:
            run.books.seen["a call is cancelled"] += 1
        elif isinstance(outcome, FAILURES):
            run.books.seen[f"a call raises {_kind_of(outcome)}"] += 1
            if order.is_patient and not run.has_had_faults:
                yield f"{order.tag} failed though nothing went wrong: {outcome!r}"
        elif outcome is not None:
            yield f"{order.tag} raised {outcome!r}"


def runs_once(run: Scenario) -> Iterator[str]:
    """No tool runs twice for one call."""
    for order in _orders(run):
        runs = run.books.runs[order.tag]
        run.books.seen["a call fails after its tool began"] += runs > 0 and _has_failed(order)
        if runs > 1:
            yield f"{order.tag} ran {runs} times"


def not_sent_is_true(run: Scenario) -> Iterator[str]:
    """If an error says that the request was not sent, then its tool never runs."""
    for order in _orders(run):
        error = order.outcome
        if (
            isinstance(error, LocalProtocolError)
            or getattr(error, "may_have_run", True) is False
            or (isinstance(error, RpcError) and _says_not_sent(error.data))
        ):
            run.books.seen["a call is reported as not sent"] += 1
            if run.books.runs[order.tag]:
                yield f"{order.tag} ran, though it raised {error!r}"


def hears_last_change(run: Scenario) -> Iterator[str]:
    """Whoever is inside a subscription hears of the last change, or that it cannot."""
    yield from run.unheard


def stays_private(run: Scenario) -> Iterator[str]:
    """No byte that is meant for one principal reaches another, nor stderr a remote caller."""
    received: list[tuple[object, bytearray, tuple[str, ...]]]
    received = [(each.client, each.written, ("operator",)) for each in _exchanges(run)]
    received += [(each.parent, each.written, ()) for each in run.simulation.processes]
    for user in run.users:
        for reader, data, more_owners in received:
            for owner in (*USERS, *more_owners) if reader is user.machine else ():
                if owner != user.name and (at := data.find(secret_of(owner).encode())) >= 0:
                    yield f"{user.name} was sent ...{data[max(at - 150, 0) : at + 50].decode()}"


def no_accusation(run: Scenario) -> Iterator[str]:
    """Neither a dispatcher nor the checker charges a peer with breaking the specification."""
    found = list(run.simulation.violations)
    # The connection rules say that a connection failed, which is the simulator's doing.
    ignored = [*CONNECTION_RULES]
    if run.books.seen["fault: redeploy"]:  # The version that a client agreed to may be gone.
        ignored.append(VERSION_HEADER.id)
    report = check(run.simulation.records, ignore=ignored)
    found += [("the checker", finding.violation) for finding in report.findings]
    for accuser, violation in found:
        run.books.seen["an answer crosses its cancel"] += violation.rule == cancel_race.id
        if violation.level is not Level.ADVICE:
            yield f"{accuser} charges a {violation.by} with {violation.rule}: {violation.message}"


def backs_off(run: Scenario) -> Iterator[str]:
    """Nothing is tried again and again at a short interval, or before its `Retry-After`."""
    attempts: dict[tuple[str, str], list[float]] = defaultdict(list)
    for process in run.simulation.processes:
        attempts[process.parent.name, "starts a process"].append(process.started_at)
    not_before: dict[tuple[str, str], float] = {}
    for exchange in _exchanges(run):
        what = _purpose_of(exchange)
        key, time = (exchange.client.name, what), exchange.sent_at
        if "tasks/get" not in what or exchange.status != 200:
            attempts[key].append(time)
        is_repeatable = "taskId" in what or what.startswith("GET")
        if is_repeatable and time < not_before.get(key, 0) and not _moves(run, time - 3, time):
            yield f"{key[0]} does not keep to Retry-After at {time:.3f} s: {what}"
        if exchange.status == 429:
            not_before[key] = time + RETRY_AFTER_SECONDS
    for (machine, what), times in attempts.items():
        # A proxy on HTTP tries for each of its callers.
        allowed = _MOST_ATTEMPTS * (len(run.users) if machine.startswith("proxy") else 1)
        run.books.seen["something is tried five times"] += len(times) >= 5
        for first, time in enumerate(times):
            end = time + _WINDOW_SECONDS
            count = bisect_right(times, end) - first
            if count > allowed + 2 * _moves(run, time, end):
                yield f"{machine} tries {count} times from {time:.3f} to {end:.3f} s: {what}"
                break


def nothing_left(run: Scenario) -> Iterator[str]:
    """Once the users have left, no tool, process, connection, task or timer goes on."""
    yield from run.left_running


def follows_workflow(run: Scenario) -> Iterator[str]:
    """The tools that run on an instance take turns, are its owner's, and follow its edges."""
    run.books.seen["a workflow takes an edge"] += run.books.paths.edges_taken
    yield from run.books.breaches


def no_stray_error(run: Scenario) -> Iterator[str]:
    """No exception goes uncaught, and none is logged."""
    yield from run.simulation.errors


INVARIANTS: tuple[Callable[[Scenario], Iterator[str]], ...] = (
    *(no_stray_error, one_outcome, runs_once, not_sent_is_true, hears_last_change),
    *(stays_private, no_accusation, backs_off, nothing_left, follows_workflow),
)


#: Each of these has to be seen in some of a few hundred runs.
SOMETIMES = (
    *(f"fault: {name}" for name in FAULTS),
    *(f"server on {tier}, proxy on {proxy}" for tier in Tier for proxy in (None, "stdio", "http")),
    *(f"a call raises {kind}" for kind in ("RpcError", "RequestTimeout", "ConnectionClosed")),
    *("a call has a result", "a call is cancelled", "a call fails after its tool began"),
    *("a call is reported as not sent", "a plain call ends", "a task ends", "a tool is cancelled"),
    *("a question is answered", "a slow reader holds a tool back", "a client is opened again"),
    *("a private change is announced", "a user asks for a task by its id"),
    *("a subscriber has yet to hear when the faults end", "an answer crosses its cancel"),
    *("something is tried five times", "a workflow takes an edge", "a workflow refuses a call"),
)


def _orders(run: Scenario) -> list[Order]:
    return [order for user in run.users for order in user.orders]


def _exchanges(run: Scenario) -> list[Exchange]:
    return [exchange for site in run.simulation.sites.values() for exchange in site.exchanges]


def _has_failed(order: Order) -> bool:
    return isinstance(order.outcome, FAILURES)


def _kind_of(error: Exception) -> str:
    return next(kind.__name__ for kind in FAILURES if isinstance(error, kind))


def _says_not_sent(data: object) -> bool:
    return isinstance(data, dict) and data.get("outcome") == "not sent"


def _moves(run: Scenario, start: float, end: float) -> int:
    return sum(start <= time <= end for time in run.move_times)


def _purpose_of(exchange: Exchange) -> str:
    """What two attempts at one thing have in common."""
    message = exchange.message
    params = {key: value for key, value in member(message, "params").items() if key != "_meta"}
    session = exchange.request.headers.get("mcp-session-id", "") if not params else ""
    answered = "" if "method" in message else message.get("id", "")
    return f"{exchange.subject} {params or session} {answered}"
