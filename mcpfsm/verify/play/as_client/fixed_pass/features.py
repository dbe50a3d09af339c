"""Orderings that take one client through each feature, and then through its own mistakes."""

from collections.abc import Iterator

from .....core.methods import LISTEN_FILTERS
from .....core.vocabulary import BATCHING_VERSION
from .....monitor.messages import DISCOVER, LISTEN, UNKNOWN_CURSOR, UNKNOWN_METHOD
from .....monitor.pages import MOST_PAGES
from .....monitor.steps import Pace
from .....monitor.tasks import StartedTask
from ....messages import UNKNOWN_ID, Attitude
from ....strategies import AWKWARD_IDS, NON_ASCII_ID
from ..composer import LISTS
from ..player import ClientPlayer
from .routines import EVERY_FILTER, call_quick_tools, make_asking_calls, make_request, read_list

#: Just past the sizes that buffers have: a pipe's atomic write, and 64 KiB.
LONG_ID, _LONG_LINE = "i" * 9000, 70_000
_LIST_READINGS = 3
#: The bounds on the wait between polls of a task, in seconds. A refusal of a poll is no finding.
_SHORTEST_POLL, _LONGEST_POLL, _MOST_POLLS = 0.01, 0.25, 200


# Single messages: their ids, framing, size, `_meta` and headers.


def vary_ids(player: ClientPlayer) -> None:
    for request_id in AWKWARD_IDS:
        player.with_manner(id=request_id).send_plain_request()


def vary_framing(player: ClientPlayer) -> None:
    player.with_manner(split=True).send_plain_request()
    player.with_manner(split=True, id=NON_ASCII_ID + "!").send_plain_request()
    player.with_manner(loose=True, id=NON_ASCII_ID + "?").send_plain_request()
    for pace in (Pace.PROMPT, Pace.JOINED, Pace.JOINED, Pace.HURRIED):
        player.with_manner(pace=pace).send_plain_request()
    player.with_manner(pace=Pace.JOINED, split=True).send_plain_request()


def vary_size(player: ClientPlayer) -> None:
    """A long id makes a long answer, which the next one must not land inside."""
    player.with_manner(id=LONG_ID).send_plain_request()
    player.with_manner(pace=Pace.JOINED).send_plain_request()
    player.request_at_length((player.plain_method, None), _LONG_LINE)


def name_the_unknown(player: ClientPlayer) -> None:
    for request in player.unknown_requests():
        player.request_for_unknown(request)
    for is_known in () if player.is_modern else (False, True):
        player.send_notification(is_known)


def leave_out_members(player: ClientPlayer) -> None:
    for request in player.harmless_requests():
        if request[1] not in player.slow_calls():
            player.request_sparsely(request)


def send_wrong_meta_and_headers(player: ClientPlayer) -> None:
    if player.is_modern:
        for method in (DISCOVER, *player.lists()[:1]):
            player.request_with_wrong_meta(False, method)
        player.request_with_wrong_meta(True)
    for mistake in player.header_mistakes() if player.is_http else ():
        player.request_with_wrong_header(mistake)


def send_batches(player: ClientPlayer) -> None:
    if player.version == BATCHING_VERSION:
        player.send_batch([("ping", None)] * 2)
        player.connection.settle()
        player.send_batch([])
        player.send_batch([(UNKNOWN_METHOD, None), *player.harmless_requests()], True)


def visit_other_era(player: ClientPlayer) -> None:
    """A server of both eras may refuse this, but the handshake has to stand afterwards."""
    if player.profile.speaks_both_eras:
        player.request_in_other_era()
        call_quick_tools(player, capabilities={})
        player.request_in_other_era()
        call_quick_tools(player)
        send_batches(player)


# Tools, resources, prompts and the pages of their lists.


def call_each_tool(player: ClientPlayer) -> None:
    call_quick_tools(player, token="new", log_level="debug")
    call_quick_tools(player)


def call_each_slow_tool(player: ClientPlayer) -> None:
    for call in player.slow_calls():
        player.with_manner(token="new", log_level="debug").call(call)
        last = player.with_manner(token="used", pace=Pace.MIDWAY).call(call)
        if last and player.may_notify:  # As if it had crossed the answer.
            player.with_manner(pace=Pace.SETTLED).cancel(last.id)


def read_items(player: ClientPlayer) -> None:
    for uri in player.uris() if player.offers("resources/read") else ():
        player.with_manner(token="new").read_resource(uri)
        player.with_manner(pace=Pace.JOINED).send_plain_request()
    for name in player.prompts() if player.offers("prompts/get") else ():
        for completes in {False, player.offers("completion/complete")}:
            player.get_prompt(name, completes)


def list_and_read(player: ClientPlayer) -> None:
    """What a result may hold differs from one revision to the next."""
    for method in player.lists():
        player.request(method)
    read_items(player)


def follow_cursors(player: ClientPlayer) -> None:
    for method in player.lists():
        for cursor in (*read_list(player, method, MOST_PAGES)[:1], UNKNOWN_CURSOR):
            player.follow_cursor((method, cursor))


def compare_lists(player: ClientPlayer) -> None:
    """Several times, since a server may announce one change and not the next."""
    for _ in range(_LIST_READINGS if player.quick_calls() and player.in_session else 0):
        call_quick_tools(player)
        for method in player.lists():
            read_list(player, method)


def walk_workflows(player: ClientPlayer) -> None:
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


def switch_subscription(player: ClientPlayer) -> None:
    on, off = player.subscribe_to_resource, player.unsubscribe_from_resource
    for switch in (on, off, on, on, off, off) if player.offers("resources/subscribe") else ():
        switch(player.uris()[0])
        call_quick_tools(player)


def switch_listens(player: ClientPlayer) -> None:
    """Each filter has two listens. The older ends first in one round, and last in the other."""
    filters = [[each == method for each in LISTEN_FILTERS] for method in LISTEN_FILTERS]
    for direction in (1, -1) if player.offers(LISTEN) else ():
        listens = [player.open_listen(each, player.uris()[0]) for each in (*filters, EVERY_FILTER)]
        call_quick_tools(player)
        call_quick_tools(player, log_level="debug")
        for listen in filter(None, listens[::direction]):
            player.cancel(listen.id)
            player.send_plain_request()
            call_quick_tools(player)


def switch_log_level(player: ClientPlayer) -> None:
    for level in ("debug", "emergency", "info", "error"):
        if player.offers("logging/setLevel"):
            player.set_log_level(level)
            call_quick_tools(player)
        elif player.is_modern:
            call_quick_tools(player, log_level=level)
            call_quick_tools(player)


# The server's questions: each kind of reply, and replies that come late.


def treat_questions(player: ClientPlayer, attitude: Attitude) -> None:
    for request in make_asking_calls(player):
        for question in player.history.questions:
            player.reply_to_question(question, attitude)
        if request in player.history.wanting_input:
            player.retry_with_input(request, attitude)
        call_quick_tools(player)


def keep_questions_waiting(player: ClientPlayer) -> None:
    """Reply to two at once in reverse order, and to a third only after its call was cancelled."""
    for _ in make_asking_calls(player):
        player.ping_before_replying()
        player.ping_before_replying(shares_id=True)
    list(make_asking_calls(player))
    for question in player.history.questions[::-1]:
        player.reply_to_question(question)
    for request in player.history.wanting_input[:-3:-1]:
        player.retry_with_input(request)
    player.connection.settle()
    for request in make_asking_calls(player):
        if request.answer is None:
            player.cancel(request.id)
            player.ping_before_replying()
            for question in player.history.questions + player.history.withdrawn:
                player.reply_to_question(question)
    call_quick_tools(player)


# Tasks.


def _started_tasks(player: ClientPlayer) -> Iterator[StartedTask]:
    started = (player.with_manner(token="new").start_task(call) for call in player.task_calls())
    return filter(None, started)


def follow_tasks(player: ClientPlayer) -> None:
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


def cancel_tasks(player: ClientPlayer) -> None:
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


def request_undeclared(player: ClientPlayer) -> None:
    for method in LISTS:
        if not player.offers(method):
            player.request(method)


def cancel_wrongly(player: ClientPlayer) -> None:
    if player.may_notify:
        for request_id in (player.history.sent[0].id, UNKNOWN_ID, 7000):
            player.cancel(request_id)
        player.send_plain_request()  # So that the cancel is over and done with when its id is used.
        player.with_manner(id=7000).send_plain_request()


def reuse_ids(player: ClientPlayer) -> None:
    slow = [("tools/call", call) for call in player.slow_calls()[:1]]
    for request in ((player.plain_method, None), *slow):
        if first := make_request(player, request):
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
