"""The fixed orderings: each thing that the protocol has, tried in the ways that it can vary.

Chance would come to most of these in time. But a server that takes a second to start gets only a
few dozen connections, and a gate must not pass or fail by its seed. An ordering is a script of the
search's own moves. It does nothing where the server lacks the feature, and leaves the connection
fit for the next, so that many share one start of the server. The lists at the end say which do.

A budget may end at any point, so the orderings that wait for a slow call come late.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from ....core.methods import LISTEN_FILTERS
from ....core.vocabulary import BATCHING_VERSION, Json
from ....monitor.details import SLOW_SECONDS
from ....monitor.messages import DISCOVER, LISTEN, UNKNOWN_CURSOR, UNKNOWN_METHOD
from ....monitor.pages import MOST_PAGES
from ....monitor.requests import SeenRequest
from ....monitor.steps import DROPS, MOST_CLIENTS, REOPENINGS, Disruption, Pace
from ....monitor.tasks import StartedTask
from ...messages import UNKNOWN_ID, Attitude
from ...strategies import AWKWARD_IDS, NON_ASCII_ID
from .composer import LISTS, Request
from .malformed import MALFORMED
from .player import ClientPlayer

Ordering: TypeAlias = Callable[[ClientPlayer], object]

#: Just past the sizes that buffers have: a pipe's atomic write, 64 KiB and 1 MiB.
_LONG_ID, _LONG_LINE, _LONGEST_LINE = "i" * 9000, 70_000, 1_100_000
#: Enough long answers to fill a pipe, and enough short ones to fill a queue behind it.
_LONG_ANSWERS, _QUEUED_ANSWERS = 10, 140
_FEW_PAGES, _LIST_READINGS, _OVERLAPPING_CALLS, _CANCELLED_CALLS = 8, 3, 40, 10
#: How often each kind of request is repeated on one connection. It is less often over HTTP, where
#: each costs far more, and in the second era of a server that has both.
_REPEATS, _FEWER_REPEATS, _AT_ONCE = 120, 20, 70
#: The bounds on the wait between polls of a task, in seconds. A refusal of a poll is no finding.
_SHORTEST_POLL, _LONGEST_POLL, _MOST_POLLS = 0.01, 0.25, 200
_EVERY_FILTER = [True] * len(LISTEN_FILTERS)


def _make(player: ClientPlayer, request: Request) -> SeenRequest | None:
    """For one of the `harmless_requests`, of which only a call has params."""
    method, call = request
    return player.request(method) if call is None else player.call(call)


def call_quick_tools(player: ClientPlayer, **manner: object) -> None:
    """This is how a change is brought about, or a log, to see who is told of it."""
    for call in player.quick_calls():
        player.with_manner(**manner).call(call)
        player.connection.settle()


# Single messages: their ids, framing, size, `_meta` and headers.


def _vary_ids(player: ClientPlayer) -> None:
    for request_id in AWKWARD_IDS:
        player.with_manner(id=request_id).send_plain_request()


def _vary_framing(player: ClientPlayer) -> None:
    player.with_manner(split=True).send_plain_request()
    player.with_manner(split=True, id=NON_ASCII_ID + "!").send_plain_request()
    player.with_manner(loose=True, id=NON_ASCII_ID + "?").send_plain_request()
    for pace in (Pace.PROMPT, Pace.JOINED, Pace.JOINED, Pace.HURRIED):
        player.with_manner(pace=pace).send_plain_request()
    player.with_manner(pace=Pace.JOINED, split=True).send_plain_request()


def _vary_size(player: ClientPlayer) -> None:
    """A long id makes a long answer, which the next one must not land inside."""
    player.with_manner(id=_LONG_ID).send_plain_request()
    player.with_manner(pace=Pace.JOINED).send_plain_request()
    player.request_at_length((player.plain_method, None), _LONG_LINE)


def _name_the_unknown(player: ClientPlayer) -> None:
    for request in player.unknown_requests():
        player.request_for_unknown(request)
    for is_known in () if player.is_modern else (False, True):
        player.send_notification(is_known)


def _leave_out_members(player: ClientPlayer) -> None:
    for request in player.harmless_requests():
        if request[1] not in player.slow_calls():
            player.request_sparsely(request)


def _send_wrong_meta_and_headers(player: ClientPlayer) -> None:
    if player.is_modern:
        for method in (DISCOVER, *player.lists()[:1]):
            player.request_with_wrong_meta(False, method)
        player.request_with_wrong_meta(True)
    for mistake in player.header_mistakes() if player.is_http else ():
        player.request_with_wrong_header(mistake)


def _send_batches(player: ClientPlayer) -> None:
    if player.version == BATCHING_VERSION:
        player.send_batch([("ping", None)] * 2)
        player.connection.settle()
        player.send_batch([])
        player.send_batch([(UNKNOWN_METHOD, None), *player.harmless_requests()], True)


def _visit_other_era(player: ClientPlayer) -> None:
    """A server of both eras may refuse this, but the handshake has to stand afterwards."""
    if player.profile.speaks_both_eras:
        player.request_in_other_era()
        call_quick_tools(player, capabilities={})
        player.request_in_other_era()
        call_quick_tools(player)
        _send_batches(player)


# Tools, resources, prompts and the pages of their lists.


def _call_each_tool(player: ClientPlayer) -> None:
    call_quick_tools(player, token="new", log_level="debug")
    call_quick_tools(player)


def _call_each_slow_tool(player: ClientPlayer) -> None:
    for call in player.slow_calls():
        player.with_manner(token="new", log_level="debug").call(call)
        last = player.with_manner(token="used", pace=Pace.MIDWAY).call(call)
        if last and player.may_notify:  # As if it had crossed the answer.
            player.with_manner(pace=Pace.SETTLED).cancel(last.id)


def _read_items(player: ClientPlayer) -> None:
    for uri in player.uris() if player.offers("resources/read") else ():
        player.with_manner(token="new").read_resource(uri)
        player.with_manner(pace=Pace.JOINED).send_plain_request()
    for name in player.prompts() if player.offers("prompts/get") else ():
        for completes in {False, player.offers("completion/complete")}:
            player.get_prompt(name, completes)


def _list_and_read(player: ClientPlayer) -> None:
    """What a result may hold differs from one revision to the next."""
    for method in player.lists():
        player.request(method)
    _read_items(player)


def _follow_cursors(player: ClientPlayer) -> None:
    for method in player.lists():
        for cursor in (*_read_list(player, method, MOST_PAGES)[:1], UNKNOWN_CURSOR):
            player.follow_cursor((method, cursor))


def _compare_lists(player: ClientPlayer) -> None:
    """Several times, since a server may announce one change and not the next."""
    for _ in range(_LIST_READINGS if player.quick_calls() and player.in_session else 0):
        call_quick_tools(player)
        for method in player.lists():
            _read_list(player, method)


def _read_list(player: ClientPlayer, method: str, most: int = _FEW_PAGES) -> list[str]:
    """Ask for each page in turn, and return the cursors. One that repeats may yet lead on."""
    cursors: list[str] = []
    while len(cursors) < most and len(cursors) - len(set(cursors)) < 2:
        request = player.follow_cursor((method, cursors[-1])) if cursors else player.request(method)
        player.connection.settle()
        if request is None or not isinstance(cursor := request.result.get("nextCursor"), str):
            break
        cursors.append(cursor)
    return cursors


def _walk_workflows(player: ClientPlayer) -> None:
    """In each state that the allowed calls reach, try each of them, on an instance of its own."""
    calls = {call["name"]: call for call in player.quick_calls() + player.slow_calls()}
    for workflow in player.profile.workflows:
        triggers = [tool for tool in workflow.events if tool in calls]
        opening = [workflow.opened_by] if workflow.opened_by else []
        ways = [(str(workflow.initial), opening)] if calls.keys() >= {*opening} else []
        for state, way in ways:  # The list grows as it is walked.
            edges = [(t, e.dest) for t in triggers for e in workflow.get_transitions(t, state)]
            # A call that keeps the state may be what another edge's condition waits for.
            staying = [tool for tool, end in edges if end in (None, state)]
            for tool, end in edges:
                if end is not None and end not in dict(ways):
                    ways.append((end, [*way, *staying, tool]))
            for tool in (each for last in triggers for each in (*way, *staying, last)):
                player.call_to_its_end(calls[tool])


# Whatever is switched on is also switched off, watched, and switched on again.


def _switch_subscription(player: ClientPlayer) -> None:
    on, off = player.subscribe_to_resource, player.unsubscribe_from_resource
    for switch in (on, off, on, on, off, off) if player.offers("resources/subscribe") else ():
        switch(player.uris()[0])
        call_quick_tools(player)


def _switch_listens(player: ClientPlayer) -> None:
    """Each filter has two listens. The older ends first in one round, and last in the other."""
    filters = [[each == method for each in LISTEN_FILTERS] for method in LISTEN_FILTERS]
    for direction in (1, -1) if player.offers(LISTEN) else ():
        listens = [player.open_listen(each, player.uris()[0]) for each in (*filters, _EVERY_FILTER)]
        call_quick_tools(player)
        call_quick_tools(player, log_level="debug")
        for listen in filter(None, listens[::direction]):
            player.cancel(listen.id)
            player.send_plain_request()
            call_quick_tools(player)


def _switch_log_level(player: ClientPlayer) -> None:
    for level in ("debug", "emergency", "info", "error"):
        if player.offers("logging/setLevel"):
            player.set_log_level(level)
            call_quick_tools(player)
        elif player.is_modern:
            call_quick_tools(player, log_level=level)
            call_quick_tools(player)


# The server's questions: each kind of reply, and replies that come late.


def _asking_calls(player: ClientPlayer) -> Iterator[SeenRequest]:
    """Make each call that is known to ask something, and wait until it has."""
    for call in filter(player.profile.asks, player.quick_calls() + player.slow_calls()):
        if request := player.call(call):
            player.connection.await_answer(request, player.profile.timeout)
            yield request


def _treat_questions(player: ClientPlayer, attitude: Attitude) -> None:
    for request in _asking_calls(player):
        for question in player.history.questions:
            player.reply_to_question(question, attitude)
        if request in player.history.wanting_input:
            player.retry_with_input(request, attitude)
        call_quick_tools(player)


def _keep_questions_waiting(player: ClientPlayer) -> None:
    """Reply to two at once in reverse order, and to a third only after its call was cancelled."""
    for _ in _asking_calls(player):
        player.ping_before_replying()
        player.ping_before_replying(shares_id=True)
    list(_asking_calls(player))
    for question in player.history.questions[::-1]:
        player.reply_to_question(question)
    for request in player.history.wanting_input[:-3:-1]:
        player.retry_with_input(request)
    player.connection.settle()
    for request in _asking_calls(player):
        if request.answer is None:
            player.cancel(request.id)
            player.ping_before_replying()
            for question in player.history.questions + player.history.withdrawn:
                player.reply_to_question(question)
    call_quick_tools(player)


# Cancels, overlapping calls and load.


def cancel_under_way(player: ClientPlayer, request: SeenRequest | None) -> None:
    """Cancel between two plain requests, whose answers show that the server had read each."""
    if request is not None:
        pace = Pace.MIDWAY if request.duration > 4 * SLOW_SECONDS else Pace.PROMPT
        player.with_manner(pace=pace).send_plain_request()
        player.cancel(request.id)
        player.send_plain_request()


def _cancel_calls(player: ClientPlayer) -> None:
    for call in player.slow_calls()[:1]:
        # Side by side, so that they are watched in the time of one.
        for request_id in (None, "cancel me"):
            request = player.with_manner(id=request_id, token="new", log_level="debug").call(call)
            cancel_under_way(player, request)
            if request and request_id and player.may_notify:
                player.cancel(request.id)
        player.with_manner(token="used").call(call)
        call_quick_tools(player)


def _cancel_late(player: ClientPlayer) -> None:
    if (request := player.send_plain_request()) and player.may_notify:
        player.with_manner(pace=Pace.SETTLED).cancel(request.id)


def _cancel_repeatedly(player: ClientPlayer) -> None:
    """Whatever a call holds has to be given back when it is cancelled, or the next is stuck."""
    for call in player.slow_calls()[: int(player.profile.is_concurrent)]:
        for _ in range(_CANCELLED_CALLS):
            if request := player.call(call):
                player.send_plain_request()
                player.cancel(request.id)
        player.call(call)


def _cancel_id_zero(player: ClientPlayer) -> None:
    """It needs a connection on which 0 has not been used."""
    for call in player.slow_calls()[:1]:
        cancel_under_way(player, player.with_manner(id=0).call(call))


def _cancel_in_batch(player: ClientPlayer) -> None:
    """The first member runs or asks, and is cancelled. The others are still owed their answers."""
    asking = list(filter(player.profile.asks, player.quick_calls()))
    for call in asking[:1] + player.slow_calls()[:1] if player.version == BATCHING_VERSION else ():
        batch: list[Request] = [("tools/call", call), ("tools/call", call), ("ping", None)]
        if first := player.with_manner(token="new").send_batch(batch):
            player.cancel(first.id)
            player.connection.settle()


def _overlap_calls(player: ClientPlayer) -> None:
    for call in player.slow_calls()[:1]:
        older = player.with_manner(token="new").call(call)
        player.send_plain_request()
        player.with_manner(token="new").call(call)
        for request in player.harmless_requests():
            _make(player, request)
        if older:
            player.cancel(older.id)


def _use_lookalike_ids(player: ClientPlayer) -> None:
    """Two pairs such as 1 and "1". One call of the first pair is cancelled."""
    for call in player.slow_calls()[:1]:
        number = 5000 + len(player.history.sent)
        ids = number, str(number), number + 1, str(number + 1)
        first, *_ = [player.with_manner(id=each).call(call) for each in ids]
        cancel_under_way(player, first)


def _send_bursts(player: ClientPlayer) -> None:
    for method, params in player.harmless_requests():
        is_skipped = params in player.slow_calls() or method in player.lists()[1:]
        for cancelled in () if is_skipped else (2, 0, 2):
            player.send_burst((method, params), 3, cancelled)
            player.connection.settle()


def _send_many_at_once(player: ClientPlayer) -> None:
    for _ in range(_FEWER_REPEATS if player.is_http else _AT_ONCE):
        player.with_manner(pace=Pace.JOINED).send_plain_request()


def _overlap_many_calls(player: ClientPlayer) -> None:
    for call in player.slow_calls()[: int(player.profile.is_concurrent)]:
        sent = [player.with_manner(pace=Pace.HURRIED).call(call) for _ in range(_OVERLAPPING_CALLS)]
        player.send_plain_request()
        for request in filter(None, sent[::2]):
            player.with_manner(pace=Pace.HURRIED).cancel(request.id)
        player.call(call)


def _repeat_requests(player: ClientPlayer) -> None:
    methods = player.plain_method, *player.lists()[:1], UNKNOWN_METHOD
    quick = [("tools/call", call) for call in player.quick_calls() if not player.profile.asks(call)]
    needs_fewer = player.is_http or (player.is_modern and player.profile.speaks_both_eras)
    for request in (*((method, None) for method in methods), *quick[:1]):
        for number in range(_FEWER_REPEATS if needs_fewer else _REPEATS):
            is_waiting = player.is_http or number % _AT_ONCE == 0
            _make(player.with_manner(pace=Pace.PROMPT if is_waiting else Pace.JOINED), request)


def _read_late(player: ClientPlayer) -> None:
    """The server's writes block, or are taken only in part, and it has to lose nothing."""
    if not player.is_http:
        for number in range(_LONG_ANSWERS):
            player.with_manner(pace=Pace.JOINED, id=f"{number}{_LONG_ID}").send_plain_request()
        for _ in range(_QUEUED_ANSWERS):
            player.with_manner(pace=Pace.JOINED).send_plain_request()
        player.with_manner(pace=Pace.JOINED).request_and_stop_reading((player.plain_method, None))
    for call in player.quick_calls() if player.is_http else ():
        player.with_manner(token="new").request_and_stop_reading(("tools/call", call))


def leave_everything_open(player: ClientPlayer) -> None:
    """For the end of input to find: a subscription or a listen, a question, and a running call."""
    _watch(player)
    list(_asking_calls(player))
    for call in player.slow_calls()[:1]:
        player.with_manner(token="new", log_level="debug").call(call)
        player.with_manner(pace=Pace.MIDWAY).send_plain_request()  # To see where its news goes.


# Over HTTP: other clients, and connections that break.


def _calls(calls: list[Json]) -> list[Request]:
    return [("tools/call", call) for call in calls]


def _watch(player: ClientPlayer) -> SeenRequest | None:
    """Ask to be told of every change. Returns the listen, if that takes one."""
    if player.offers("resources/subscribe"):
        player.subscribe_to_resource(player.uris()[0])
    return player.open_listen(_EVERY_FILTER, player.uris()[0]) if player.offers(LISTEN) else None


def _share_id(player: ClientPlayer) -> None:
    """With nothing else open, since each open call adds to the wait for an answer that is lost."""
    for request in _calls(player.slow_calls()[:1]):
        player.collide(player.connect_another(), request, request)


def _collide(player: ClientPlayer) -> None:
    other, plain = player.connect_another(), (player.plain_method, None)
    slow, quick = _calls(player.slow_calls()[:1]), _calls(player.quick_calls())
    for request in slow:
        player.collide(other, request, request, cancels=0)
        player.collide(other, request, request, cancels=1)
        other.collide(player, request, (*quick, plain)[0], cancels=1)
    for request in (*quick, *((method, None) for method in player.lists()[:1])):
        player.collide(other, request, request)
        other.collide(player, request, plain)
    for method in player.lists():  # Another's reading of a list is not to move this one's place.
        for cursor in _read_list(player, method, 1):
            _read_list(other, method)
            player.follow_cursor((method, cursor))
    list(_asking_calls(player))
    list(_asking_calls(other))
    for question in other.history.questions:  # Before the first client has replied to its own.
        other.reply_to_question(question, "decline")
    player.connection.settle()
    for call in player.slow_calls()[:1]:  # Progress that goes astray then has an unknown token.
        player.with_manner(token="new").call(call)
        other.send_plain_request()
        other.call(call)


def _differ(player: ClientPlayer) -> None:
    """What one client has agreed, set or subscribed to is not another's."""
    modest = player.connect_another(capabilities={}, version=BATCHING_VERSION)
    if modest.offers("logging/setLevel"):
        modest.set_log_level("emergency")
    if modest.offers("resources/subscribe"):
        modest.subscribe_to_resource(modest.uris()[0])
        modest.unsubscribe_from_resource(modest.uris()[0])
    call_quick_tools(player)
    eager = player.connect_another()
    if eager.offers("logging/setLevel"):
        eager.set_log_level("debug")
    _watch(eager)
    for client in (modest, eager, modest, player):
        for method in modest.lists() if modest.in_session else ():
            _read_list(modest, method)
        call_quick_tools(client, log_level="debug" if client is eager else None)
    player.connect_another(other_era=True).send_plain_request()


def _watch_and_stop(player: ClientPlayer) -> ClientPlayer:
    """The first client goes on being told of changes while another, which is returned, stops."""
    _watch(player)
    call_quick_tools(player)
    call_quick_tools(player)
    other = player.connect_another()
    listen = _watch(other)
    call_quick_tools(player)
    if listen is not None:
        other.cancel(listen.id)
    elif other.offers("resources/unsubscribe"):
        other.unsubscribe_from_resource(other.uris()[0])
    call_quick_tools(player)
    return other


def _come_and_go(player: ClientPlayer) -> None:
    other = _watch_and_stop(player)
    for leaves_streams in (True, False):
        _watch(other)
        for call in player.slow_calls()[:1]:
            player.collide(other, ("tools/call", call), ("tools/call", call))
        list(_asking_calls(other))
        other.send_plain_request()
        other.leave(leaves_streams)
        player.connection.settle()
        call_quick_tools(player)
        other = player.connect_another() if leaves_streams else other


def _stall_others(player: ClientPlayer) -> None:
    calls = [each for each in player.unasking_requests() if each[1] in player.quick_calls()]
    for request in calls[: MOST_CLIENTS - 1] or [(player.plain_method, None)]:
        other = player.connect_another()
        _watch(other)
        other.with_manner(token="new").stall(request)
    call_quick_tools(player)
    call_quick_tools(player)


def _drop_requests(player: ClientPlayer) -> None:
    plain = player.plain_method, None
    player.drop_request(plain, Disruption.CUT)
    calls = _calls(player.slow_calls()[:1] + player.quick_calls())
    for how in DROPS if player.in_session else ():
        for request in (*filter(player.unasking_requests().__contains__, calls), plain):
            player.with_manner(token="new").drop_request(request, how)
            player.send_plain_request()
    for call in player.slow_calls()[:1]:  # It outlasts those that were abandoned.
        player.call(call)


def _disrupt_gets(player: ClientPlayer) -> None:
    if player.in_session:
        _watch(player)
        call_quick_tools(player)
        call_quick_tools(player)
        for how in (Disruption.SECOND_GET, Disruption.OLDER_GET_DROPPED, *REOPENINGS[::-1]):
            player.disrupt_get(how)
            for _ in range(3):
                call_quick_tools(player, token="new")


# Tasks.


def _started_tasks(player: ClientPlayer) -> Iterator[StartedTask]:
    started = (player.with_manner(token="new").start_task(call) for call in player.task_calls())
    return filter(None, started)


def _follow_tasks(player: ClientPlayer) -> None:
    """Follow each call to its end, and then ask again for everything that must not change."""
    for task in _started_tasks(player):
        _poll_to_its_end(player, task)
        has_ended = task.has_ended
        for _ in range(2 * has_ended):
            player.poll_task(task)
            if not player.is_modern:
                player.answer_task(task)
        player.cancel_task(task)
        if has_ended:
            player.poll_task(task)
    if player.has_tasks and player.offers("tasks/list"):
        player.list_tasks()


def _poll_to_its_end(player: ClientPlayer, task: StartedTask) -> None:
    connection, profile = player.connection, player.profile
    give_up = connection.now + min(profile.longest_call, connection.budget.left / 8)
    for _ in range(_MOST_POLLS):
        if task.has_ended or connection.now >= give_up:
            break
        poll = player.poll_task(task)
        connection.settle()
        if poll is None or not poll.result:
            break
        if task.shown.get("status") == "input_required":
            player.answer_task(task)
            connection.settle()
        if not task.has_ended:
            connection.idle(min(max(task.poll_interval or 0, _SHORTEST_POLL), _LONGEST_POLL))
    if task.has_ended and task.request.work not in profile.known.task_seconds:
        seconds = round(connection.now - task.request.sent_at, 4)
        profile.learn(task_seconds={task.request.work: seconds})


def _cancel_tasks(player: ClientPlayer) -> None:
    """Cancel each at once, and look again when its work would have been done."""
    tasks = []
    for task in _started_tasks(player):
        tasks.append(task)
        player.cancel_task(task)
        player.with_manner(pace=Pace.JOINED).poll_task(task)
        player.poll_task(task)
    for task in tasks:
        player.poll_task(task, waits=True)
        player.cancel_task(task)
    for task in tasks[-1:] if player.is_modern else ():
        player.poll_task_undeclared(task)


# The client's own mistakes.


def _request_undeclared(player: ClientPlayer) -> None:
    for method in LISTS:
        if not player.offers(method):
            player.request(method)


def _cancel_wrongly(player: ClientPlayer) -> None:
    if player.may_notify:
        for request_id in (player.history.sent[0].id, UNKNOWN_ID, 7000):
            player.cancel(request_id)
        player.send_plain_request()  # So that the cancel is over and done with when its id is used.
        player.with_manner(id=7000).send_plain_request()


def _reuse_ids(player: ClientPlayer) -> None:
    slow = [("tools/call", call) for call in player.slow_calls()[:1]]
    for request in ((player.plain_method, None), *slow):
        if first := _make(player, request):
            player.reuse_id(first, request)


def skip_handshake(player: ClientPlayer) -> None:
    player.request("ping")
    for mistake in (player.send_initialized, player.initialize_badly):
        player.request("tools/list")
        mistake()
    player.initialize()
    player.request("tools/list")
    player.send_initialized()
    player.send_initialized()
    player.initialize()
    player.initialize(player.profile.known.handshake_versions[0])


def call_before_initialized(player: ClientPlayer) -> None:
    """A server may refuse such a call, hold it back or serve it. But it should not ask yet."""
    for call in player.early_calls():
        if player.profile.asks(call) or not player.profile.duration(call):
            player.call(call)
    player.connection.settle()


def _together(*orderings: Ordering) -> Ordering:
    """With no wait in between, so that their slow calls run in the time of one."""
    return lambda player: [ordering(player) for ordering in orderings]


#: Straight after the handshake, when a server may already be asking for the roots.
FIRST: list[Ordering] = [lambda player: [player.ping_before_replying() for _ in range(2)]]
#: On the main connection of each era.
MAIN: list[Ordering] = [
    *(_vary_ids, _vary_framing, _vary_size, _name_the_unknown, _send_wrong_meta_and_headers),
    *(_walk_workflows, _follow_cursors, _call_each_tool, _leave_out_members),
    *(_read_items, _compare_lists),
    *(_switch_subscription, _switch_listens, _switch_log_level),
    *(partial(_treat_questions, attitude=each) for each in ("accept", "decline", "refuse")),
    *(_keep_questions_waiting, _cancel_late, _follow_tasks, _cancel_tasks),
]
#: They follow `MAIN`, except over HTTP, where each request costs far more.
BURSTS: list[Ordering] = [_send_bursts, _send_many_at_once]
#: On a further connection of each era, if any call is slow.
SLOW: list[Ordering] = [
    *(_together(_cancel_id_zero, _cancel_calls), _call_each_slow_tool),
    _together(_overlap_calls, _use_lookalike_ids, _cancel_repeatedly),
]
#: Over HTTP, where a connection is cheap, each of these has one of its own. What a session's
#: streams lose shows only after the whole timeout, so those orderings come early.
STREAMS: list[Ordering] = [_drop_requests, _share_id, _disrupt_gets, _watch_and_stop]
SHARING: list[Ordering] = [_differ, _stall_others, _collide, _come_and_go]
#: In each older revision, and in the one that has batches.
OLDER: list[Ordering] = [_send_batches, _list_and_read, call_quick_tools, _visit_other_era]
BATCHING: list[Ordering] = [*OLDER, _cancel_in_batch]
#: Whatever follows these is only advice, so they come last on their connection.
MISTAKES: list[Ordering] = [
    *(_request_undeclared, _cancel_wrongly),
    *(partial(ClientPlayer.send_malformed, form=form) for form in MALFORMED),
    _reuse_ids,
]
#: These take longest, and make long scripts, so they come after all the others.
LOAD: list[Ordering] = [
    call_quick_tools,
    lambda player: player.request_at_length((player.plain_method, None), _LONGEST_LINE),
    *(_overlap_many_calls, _repeat_requests, _read_late),
]
