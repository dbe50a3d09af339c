"""What a peer owes: answers, notifications, and its exit."""

from collections.abc import Callable, Iterator

from ..core.methods import INPUT_METHODS, METHODS, RESOURCE_UPDATED, declares
from ..core.vocabulary import CLIENT, PEER, SERVER, Side
from ..core.wire import quote
from . import rules
from .acts import Act, act_of, anchor_of, is_hindered, is_silent_probe, obstacle_of, obstacles_in
from .details import Awaited, Wait
from .messages import DISCOVER, PLAIN_REQUESTS
from .relations import WithoutSwitches
from .requests import SeenRequest
from .rows import Debt, Owed
from .run import Complaint
from .session import SeenSession


def _answers(
    by: Side, when: Callable[[SeenRequest], object]
) -> Callable[[SeenSession], list[SeenRequest]]:
    def open_in(session: SeenSession) -> list[SeenRequest]:
        # A client that leaves with a question open may be leaving for the lack of our answer.
        is_over = session.ended and not (by is CLIENT and session.run.tested is CLIENT)
        awaited = [] if is_over else session.requests[PEER[by]].awaited
        return [request for request in awaited if request.is_owed and when(request)]

    return open_in


def _while(holds: Callable[[SeenSession], object]) -> Callable[[SeenSession], list[None]]:
    return lambda session: [None] if holds(session) else []


def _says(cause: str, *, is_advice: bool = False) -> Callable[..., Complaint]:
    return lambda request, session: Complaint(cause, is_advice)


# Of a server.


def _never_answered(request: SeenRequest, session: SeenSession) -> Complaint:
    cause = f"Never answered {quote(request.method)} (id {quote(request.id)})"
    questions = session.requests[SERVER].awaited
    if request.in_batch:
        return Complaint(f"{cause} in a batch.", signature="batch")
    if request.sent_as.withholds_replies and questions:
        own = quote(questions[0].method)
        return Complaint(f"{cause} while its own {own} awaited a reply.", signature="blocked")
    if request.is_probe and request.method == DISCOVER:
        harm = "The official Python client waits 10 s for it, and others may never connect."
        return Complaint(f"{cause}. {harm}", signature=DISCOVER, probe=DISCOVER)
    if request.is_probe:
        return Complaint(f"{cause}.", signature="early ping").on_probe(request.method)
    tool = request.params.get("name") if request.method == "tools/call" else ""
    signature = "any" if request.method in PLAIN_REQUESTS else f"{request.method} {tool}"
    return Complaint(f"{cause}.", signature=signature)


def _refused_as_long(session: SeenSession) -> list[SeenRequest]:
    awaited = session.requests[CLIENT].awaited
    return [request for request in awaited if request.seems_refused and not request.in_batch]


def _may_notify(session: SeenSession) -> bool:
    return not (session.ended or session.has_mixed_eras)


def _silent_calls(session: SeenSession) -> list[SeenRequest]:
    missed = session.changes.missed() if _may_notify(session) else None
    return [missed.call] if missed else []


def _change_missed(call: SeenRequest, session: SeenSession) -> Complaint:
    missed = session.changes.missed()
    assert missed is not None
    method, tool = missed.change.method, quote(call.params.get("name"))
    # The specification asks for a notification only of a list that declares `listChanged`. A listen
    # is granted a list's changes only by a server that does.
    declared = call.is_modern or declares(session.declared or {}, METHODS[method].capability)
    count = session.changes.counts[missed.change]
    relation = WithoutSwitches(missed.switches, missed.change, count, session.number)
    cause, last = (
        f"A call of {tool} no longer caused {method}",
        session.run.steps[max(missed.switches)],
    )
    if last.client != session.number:
        return Complaint(f"{cause} once another client had acted.", relation=relation)
    if last.disruption:
        return Complaint(f"{cause} once a GET stream was opened or dropped.", relation=relation)
    is_advice = method == RESOURCE_UPDATED or not declared
    return Complaint(f"{cause} once something else was switched.", is_advice, relation=relation)


def _changed_lists(session: SeenSession) -> list[SeenRequest]:
    return list(session.lists.unannounced.values()) if _may_notify(session) else []


def _list_change_missed(request: SeenRequest, session: SeenSession) -> Complaint:
    notification = next(name for name, r in session.lists.unannounced.items() if r is request)
    return Complaint(f"The result of {request.method} changed, and no {notification} came.")


# Of a client.


def _left_unanswered(request: SeenRequest, session: SeenSession) -> Complaint:
    what = "a ping" if request.method == "ping" else "a request that it has no handler for"
    what = quote(request.method) if request.method in INPUT_METHODS else what
    return Complaint(f"Left {what} unanswered while it waited for the server.")


def _is_hindered(session: SeenSession) -> bool:
    return is_hindered(session.run.steps, session.run.known)


def _is_free(session: SeenSession) -> bool:
    return session.run.tested is CLIENT and not _is_hindered(session)


def _stuck(does: str) -> Callable[..., Complaint | None]:
    def overdue(request: None, session: SeenSession) -> Complaint | None:
        if session.run.is_explained or not session.run.known.succeeds:
            return None
        if not _is_hindered(session):
            return Complaint(f"The client {does}, though it has had every answer.")
        last = obstacles_in(session.run.steps)[-1]
        what = f"the server {act}" if (act := act_of(last)) else obstacle_of(last)
        return Complaint(f"The client {does} after this: {what}.")

    return overdue


def _has_acted(act: Act) -> Callable[[SeenSession], list[None]]:
    return _while(lambda session: act in session.run.acts)


def _outwaits_progress(request: None, session: SeenSession) -> Complaint:
    method, _ = anchor_of(session.run.steps[session.run.acts[Act.REPORTS_FOR_EVER]])
    return Complaint(f"Was still waiting for {quote(method)} after --timeout of progress.")


_IDLE, _BUSY = _stuck("neither goes on nor exits"), _stuck("keeps sending requests")

# fmt: off
ROWS: tuple[Owed, ...] = (
    Owed(rules.HANG, SERVER, Awaited.ANSWER,
         _answers(SERVER, lambda request: not (request.in_batch or request.is_dropped)),
         _never_answered),
    Owed(rules.RESUME, SERVER, Awaited.ANSWER,
         _answers(SERVER, lambda request: request.is_dropped),
         _says("Never sent the answer on a stream that was dropped and then resumed.")),
    Owed(rules.STREAM_ENDS, SERVER, Awaited.STREAM_END, lambda session: list(session.unended)[:1],
         _says("Left a stream open after its answer.")),
    Owed(rules.REOPEN, SERVER, Awaited.NEW_STREAM,
         lambda session: filter(None, [session.refused_get]),
         _says("Kept refusing a GET after the session's stream had been dropped.")),
    Owed(rules.BATCH_RECEIVE, SERVER, Awaited.ANSWER,
         _answers(SERVER, lambda request: request.in_batch), _never_answered),
    Owed(rules.LONG_MESSAGE, SERVER, Awaited.ANSWER, _refused_as_long,
         _says("Answered a long request with an error that has no id.", is_advice=True)),
    Owed(rules.CHANGE_NOTIFIED, SERVER, Awaited.CHANGE, _silent_calls, _change_missed),
    Owed(rules.LIST_CHANGED, SERVER, Awaited.LIST_CHANGE, _changed_lists, _list_change_missed),
    Owed(rules.EXIT_ON_EOF, SERVER, Awaited.EXIT,
         _while(lambda s: s.ended == {CLIENT} and s.run.tested is SERVER and not s.run.is_http),
         _says("The server went on running after its input had ended.")),
    Owed(rules.CHILDREN_EXIT, SERVER, Awaited.CHILDREN,
         _while(lambda session: session.exit and not session.run.is_http),
         _says("The server exited, and left processes of its own running.")),

    Owed(rules.REPLIES, CLIENT, Awaited.ANSWER,
         _answers(CLIENT, lambda request: not request.in_batch), _left_unanswered),
    Owed(rules.BATCH_RECEIVE, CLIENT, Awaited.ANSWER,
         _answers(CLIENT, lambda request: request.in_batch),
         _says("Left the requests in a batch unanswered.")),
    Owed(rules.CLIENT_HANGS, CLIENT, Awaited.NEXT_MOVE, _while(_is_free), _IDLE),
    Owed(rules.GIVES_UP, CLIENT, Awaited.NEXT_MOVE, _while(_is_hindered), _IDLE),
    Owed(rules.CLIENT_HANGS, CLIENT, Awaited.LAST_REQUEST, _while(_is_free), _BUSY),
    Owed(rules.GIVES_UP, CLIENT, Awaited.LAST_REQUEST, _while(_is_hindered), _BUSY),
    Owed(rules.MAXIMUM_TIMEOUT, CLIENT, Awaited.TIMEOUT,
         _has_acted(Act.REPORTS_FOR_EVER), _outwaits_progress),
    Owed(rules.PROBE_TIMEOUT, CLIENT, Awaited.TIMEOUT,
         _while(lambda session: any(map(is_silent_probe, session.run.steps))),
         _says("Was still waiting for the answer to server/discover after --timeout.")),
    Owed(rules.BOUNDED_SHUTDOWN, CLIENT, Awaited.EXIT, _has_acted(Act.LINGERS),
         _says("Waits for the server to exit, and never ends it.")),
    Owed(rules.STOPS_SERVER, CLIENT, Awaited.CHILDREN, _has_acted(Act.LINGERS),
         _says("Exited, and left the server running.")),
)
# fmt: on


def debts_in(session: SeenSession, awaited: Awaited | None = None) -> Iterator[Debt]:
    for row in ROWS:
        if awaited in (None, row.awaited) and session.run.tested in (None, row.by):
            yield from (Debt(row.rule, row.by, row.awaited, each) for each in row.open(session))


def judge_wait(wait: Wait, by: Side, session: SeenSession) -> None:
    """What `by` still owed when the wait ran out, it is taken never to pay."""
    for row in ROWS:
        if (row.awaited, row.by) != (wait.awaited, by):
            continue
        due = [each for each in row.open(session) if each is None or each.step == wait.step]
        for request in due[:1]:  # The members of a batch are one debt.
            complaint = None if wait.has_come else row.overdue(request, session)
            is_short = wait.is_short and rules.is_timed(row.rule)
            session.judge(row.rule, complaint, by, request or wait.step, after_short_wait=is_short)
    if wait.awaited is Awaited.ANSWER:
        for request in session.requests[PEER[by]].open:
            request.is_done |= request.step == wait.step
    elif wait.awaited is Awaited.STREAM_END:
        session.unended.clear()
    elif wait.awaited is Awaited.NEW_STREAM:
        session.refused_get = None
    elif wait.awaited is Awaited.CHANGE:
        session.changes.conclude_call()
    elif wait.awaited is Awaited.LIST_CHANGE:
        lists = session.lists
        lists.unannounced = {k: r for k, r in lists.unannounced.items() if r.step != wait.step}
