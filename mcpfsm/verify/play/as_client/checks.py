"""The fixed orderings: what the protocol has, each thing tried in the ways that it can vary.

Chance would come to most of these in time. But a server that takes a second to start gets only a
few dozen connections, and a gate must not pass or fail by its seed. Each check does nothing where
the server lacks the feature, and leaves the connection fit for the next.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from ....core.methods import LISTEN_FILTERS, RESOURCE_UPDATED
from ....core.vocabulary import BATCHING_VERSION, META_CAPABILITIES, META_VERSION, Json
from ...judge.profile import SLOW_SECONDS, request_key
from ...judge.requests import SentRequest
from ...messages import (
    DISCOVER,
    LISTEN,
    UNKNOWN_CURSOR,
    UNKNOWN_ID,
    UNKNOWN_METHOD,
    UNKNOWN_NAME,
    UNKNOWN_NOTIFICATION,
    UNKNOWN_VERSION,
    Attitude,
    notification,
    reply_to,
)
from ...steps import Pace
from ...strategies import AWKWARD_IDS, NON_ASCII_ID
from .malformed import MALFORMED
from .player import LISTS, Player
from .tasks import cancel_tasks, follow_tasks, request_for_unknown_task

Check: TypeAlias = Callable[[Player], object]

_MOST_PAGES = 8
#: Just past the sizes that buffers have: a pipe's atomic write, 64 KiB and 1 MiB.
_LONG_ID, _LONG_LINE, _LONGEST_LINE = "i" * 9000, 70_000, 1_100_000
_OVERLAPPING_CALLS, _CANCELLED_CALLS = 40, 10
#: How often each kind of request is repeated on one connection. It is less often over HTTP, where
#: each costs far more, and in the second era of a server that has both.
_REPEATS, _FEWER_REPEATS, _AT_ONCE = 120, 20, 70


def of_main_connection() -> list[Check]:
    return [
        *(
            vary_ids,
            vary_framing,
            vary_size,
            request_for_unknown,
            request_with_wrong_meta,
            send_wrong_headers,
        ),
        *(call_each_tool, read_items, follow_cursors),
        *(switch_subscription, switch_listens, switch_log_level),
        *(partial(treat_questions, attitude=each) for each in ("accept", "decline", "refuse")),
        *(keep_questions_waiting, cancel_calls, overlap_calls, use_lookalike_ids, send_bursts),
        *(cancel_repeatedly, send_many_at_once),
        *(follow_tasks, cancel_tasks, request_for_unknown_task),
    ]


def of_load() -> list[Check]:
    """These take longest, and make long scripts, so they come after all the others."""
    return [send_longest_line, overlap_many_calls, repeat_requests]


def of_mistakes() -> list[Check]:
    """Whatever follows these is only advice, so they have a connection of their own."""
    return [request_undeclared, cancel_wrongly, *MALFORMED.values(), reuse_ids]


# Single messages.


def vary_ids(player: Player) -> None:
    for request_id in AWKWARD_IDS:
        player.with_manner(id=request_id).send_plain_request()


def vary_framing(player: Player) -> None:
    player.with_manner(split=True).send_plain_request()
    player.with_manner(split=True, id=NON_ASCII_ID + "!").send_plain_request()
    player.with_manner(loose=True, id=NON_ASCII_ID + "?").send_plain_request()
    for pace in (Pace.PROMPT, Pace.JOINED, Pace.JOINED, Pace.HURRIED):
        player.with_manner(pace=pace).send_plain_request()
    player.with_manner(pace=Pace.JOINED, split=True).send_plain_request()


def vary_size(player: Player) -> None:
    """A long id makes a long answer, which the next one must not land inside."""
    player.with_manner(id=_LONG_ID).send_plain_request()
    player.with_manner(pace=Pace.JOINED).send_plain_request()
    player.send_plain_request(padding=_LONG_LINE)


def send_longest_line(player: Player) -> None:
    player.send_plain_request(padding=_LONGEST_LINE)


def send_many_at_once(player: Player) -> None:
    for _ in range(_FEWER_REPEATS if player.is_http else _AT_ONCE):
        player.with_manner(pace=Pace.JOINED).send_plain_request()


def request_for_unknown(player: Player) -> None:
    player.send_request(UNKNOWN_METHOD)
    player.send_request(player.plain_method, {"_meta": {"com.example/unknown": {}}})
    if player.is_modern:
        player.send_request("ping")
    else:
        player.notify(UNKNOWN_NOTIFICATION)
        player.notify("notifications/roots/list_changed")
    if player.offers("tools/call") and player.profile.may_call_every_tool:
        player.call({"name": UNKNOWN_NAME, "arguments": {}})


def request_with_wrong_meta(player: Player) -> None:
    if player.is_modern:
        for method in (DISCOVER, *player.lists()[:1]):
            player.send_request(method, {"_meta": {META_VERSION: UNKNOWN_VERSION}})
        player.request_without(META_CAPABILITIES)


def send_wrong_headers(player: Player) -> None:
    for mistake in player.header_mistakes() if player.is_http else ():
        player.request_with_wrong_header(mistake)


def send_batches(player: Player) -> None:
    if player.version == BATCHING_VERSION:
        player.send([player.build_request("ping"), player.build_request("ping")])
        player.send([notification(UNKNOWN_NOTIFICATION)])
        others = [player.build_request(*request) for request in player.harmless_requests()]
        player.send(
            [notification(UNKNOWN_NOTIFICATION), player.build_request(UNKNOWN_METHOD), *others]
        )


def visit_other_era(player: Player) -> None:
    """A server of both eras may refuse this, but the handshake has to stand afterwards."""
    if player.profile.speaks_both_eras:
        player.is_modern = True
        player.send_plain_request()
        call_quick_tools(player, capabilities={})
        player.is_modern = False
        call_quick_tools(player)
        send_batches(player)


# Tools, resources and prompts.


def call_quick_tools(player: Player, **manner: object) -> None:
    """This is how a change is brought about, or a log, to see who is told of it."""
    for call in player.quick_calls():
        player.with_manner(**manner).call(call)
        player.connection.settle()


def call_each_tool(player: Player) -> None:
    call_quick_tools(player, token="new", log_level="debug")
    call_quick_tools(player)
    for call in player.slow_calls():
        player.with_manner(token="new", log_level="debug").call(call)
        last = player.with_manner(token="used", pace=Pace.MIDWAY).call(call)
        if last and player.may_notify:  # As if it had crossed the answer.
            player.connection.await_answer(last, 3 * last.duration)
            player.with_manner(pace=Pace.HURRIED).cancel(last.id)


def read_items(player: Player) -> None:
    for uri in player.uris() if player.offers("resources/read") else ():
        player.with_manner(token="new").send_request("resources/read", {"uri": uri})
        player.with_manner(pace=Pace.JOINED).send_plain_request()
    for name in player.prompts() if player.offers("prompts/get") else ():
        player.send_request("prompts/get", {"name": name})
        if player.offers("completion/complete"):
            player.complete(name)


def follow_cursors(player: Player) -> None:
    for method in player.lists():
        params, cursors = None, []
        for _ in range(_MOST_PAGES):
            request = player.send_request(method, params)
            player.connection.settle()
            if request is None or not isinstance(cursor := request.result.get("nextCursor"), str):
                break
            params = {"cursor": cursor}
            cursors.append(cursor)
        for cursor in (*cursors[:1], UNKNOWN_CURSOR):
            player.send_request(method, {"cursor": cursor})


# Whatever is switched on is also switched off, watched, and switched on again.


def switch_subscription(player: Player) -> None:
    if player.offers("resources/subscribe"):
        for verb in ("subscribe", "unsubscribe", "subscribe", "subscribe", *["unsubscribe"] * 2):
            player.send_request(f"resources/{verb}", {"uri": player.uris()[0]})
            call_quick_tools(player)


def listen_filters(player: Player) -> list[Json]:
    """Each filter by itself."""
    return [
        {key: player.uris()[:1] if method == RESOURCE_UPDATED else True}
        for method, key in LISTEN_FILTERS.items()
    ]


def switch_listens(player: Player) -> None:
    for _ in range(2 if player.offers(LISTEN) else 0):
        listens = [player.listen(wanted) for wanted in listen_filters(player)]
        call_quick_tools(player)
        for listen in filter(None, listens):
            player.cancel(listen.id)
            player.send_plain_request()
            call_quick_tools(player)


def switch_log_level(player: Player) -> None:
    for level in ("debug", "emergency", "info", "error"):
        if player.offers("logging/setLevel"):
            player.send_request("logging/setLevel", {"level": level})
            call_quick_tools(player)
        elif player.is_modern:
            call_quick_tools(player, log_level=level)
            call_quick_tools(player)


# The server's questions.


def _asking_calls(player: Player) -> Iterator[SentRequest]:
    """Make each call that is known to ask something, and wait until it has."""
    for call in player.quick_calls() + player.slow_calls():
        if _asks(player, call) and (request := player.call(call)):
            player.connection.await_answer(request, player.profile.timeout)
            yield request


def treat_questions(player: Player, attitude: Attitude) -> None:
    for request in _asking_calls(player):
        for question in player.requests.questions[:]:
            player.send(reply_to(question, attitude))
        if request in player.requests.wanting_input:
            player.retry(request, attitude)
        call_quick_tools(player)


def keep_questions_waiting(player: Player) -> None:
    """Reply to two at once in reverse order, and to a third only after its call was cancelled."""
    for _ in _asking_calls(player):
        player.send_plain_request(withholds_replies=True)
        player.ping_with_servers_id()
    list(_asking_calls(player))
    for question in player.requests.questions[::-1]:
        player.send(reply_to(question))
    for request in player.requests.wanting_input[:-3:-1]:
        player.retry(request, "accept")
    player.connection.settle()
    for request in _asking_calls(player):
        if request.answer is None:
            player.cancel(request.id)
            player.send_plain_request(withholds_replies=True)
            for question in player.requests.questions + player.requests.withdrawn:
                player.send(reply_to(question))
    call_quick_tools(player)


def ping_before_replying(player: Player) -> None:
    """A server may ask for the roots as soon as the handshake is complete."""
    player.send_plain_request(withholds_replies=True)
    player.send_plain_request(withholds_replies=True)


# Cancels and overlaps.


def cancel_under_way(player: Player, request: SentRequest) -> None:
    """Cancel between two plain requests, whose answers show that the server had read each."""
    pace = Pace.MIDWAY if request.duration > 4 * SLOW_SECONDS else Pace.PROMPT
    player.with_manner(pace=pace).send_plain_request()
    player.cancel(request.id)
    player.send_plain_request()


def cancel_calls(player: Player) -> None:
    for call in player.slow_calls()[:1]:
        # Side by side, so that they are watched in the time of one.
        for request_id in (None, "cancel me"):
            if request := player.with_manner(id=request_id, token="new", log_level="debug").call(
                call
            ):
                cancel_under_way(player, request)
                if request_id and player.may_notify:
                    player.cancel(request.id)
        player.with_manner(token="used").call(call)
        call_quick_tools(player)
    if (request := player.send_plain_request()) and player.may_notify:
        player.with_manner(pace=Pace.SETTLED).cancel(request.id)


def cancel_repeatedly(player: Player) -> None:
    """Whatever a call holds has to be given back when it is cancelled, or the next is stuck."""
    for call in player.slow_calls()[: int(player.profile.is_concurrent)]:
        for _ in range(_CANCELLED_CALLS):
            if request := player.call(call):
                player.send_plain_request()
                player.cancel(request.id)
        player.call(call)


def cancel_id_zero(player: Player) -> None:
    """It needs a connection on which 0 has not been used."""
    for call in player.slow_calls()[:1]:
        if request := player.with_manner(id=0).call(call):
            cancel_under_way(player, request)


def overlap_calls(player: Player) -> None:
    for call in player.slow_calls()[:1]:
        older = player.with_manner(token="new").call(call)
        player.send_plain_request()
        player.with_manner(token="new").call(call)
        for request in player.harmless_requests():
            player.send_request(*request)
        if older:
            player.profile.is_concurrent |= older.was_overtaken
            player.cancel(older.id)


def use_lookalike_ids(player: Player) -> None:
    """Two pairs such as 1 and "1". One call of the first pair is cancelled."""
    for call in player.slow_calls()[:1]:
        number = 5000 + len(player.requests.sent)
        ids = number, str(number), number + 1, str(number + 1)
        first, *_ = [player.with_manner(id=each).call(call) for each in ids]
        if first:
            cancel_under_way(player, first)


def send_bursts(player: Player) -> None:
    for method, params in player.harmless_requests():
        is_skipped = params in player.slow_calls() or method in player.lists()[1:]
        for cancelled in () if is_skipped else (2, 0, 2):
            player.burst(method, params, 3, cancelled)
            player.connection.settle()


def overlap_many_calls(player: Player) -> None:
    for call in player.slow_calls()[: int(player.profile.is_concurrent)]:
        calls = [
            player.with_manner(pace=Pace.HURRIED).call(call) for _ in range(_OVERLAPPING_CALLS)
        ]
        player.send_plain_request()
        for request in filter(None, calls[::2]):
            player.with_manner(pace=Pace.HURRIED).cancel(request.id)
        player.call(call)


def repeat_requests(player: Player) -> None:
    quick = [call for call in player.quick_calls() if not _asks(player, call)]
    kinds: list[tuple[str, Json | None]] = [(player.plain_method, None)]
    kinds += [(method, None) for method in (*player.lists()[:1], UNKNOWN_METHOD)]
    kinds += [("tools/call", call) for call in quick[:1]]
    is_dear = player.is_http or (player.is_modern and player.profile.speaks_both_eras)
    for request in kinds:
        for number in range(_FEWER_REPEATS if is_dear else _REPEATS):
            is_waiting = player.is_http or number % _AT_ONCE == 0
            player.with_manner(pace=Pace.PROMPT if is_waiting else Pace.JOINED).send_request(
                *request
            )


def _asks(player: Player, call: Json) -> bool:
    return request_key({"method": "tools/call", "params": call}) in player.profile.asking


def leave_everything_open(player: Player) -> None:
    """For the end of input to find: a subscription or a listen, a question, and a running call."""
    if player.offers("resources/subscribe"):
        player.send_request("resources/subscribe", {"uri": player.uris()[0]})
    if player.offers(LISTEN):
        player.listen({k: v for each in listen_filters(player) for k, v in each.items()})
    list(_asking_calls(player))
    for call in player.slow_calls()[:1]:
        player.with_manner(token="new").call(call)


# The client's own mistakes.


def request_undeclared(player: Player) -> None:
    for method in LISTS:
        if not player.offers(method):
            player.send_request(method)


def cancel_wrongly(player: Player) -> None:
    if player.may_notify:
        for request_id in (player.requests.sent[0].id, UNKNOWN_ID, 7000):
            player.cancel(request_id)
        player.send_plain_request()  # So that the cancel is over and done with when its id is used.
        player.with_manner(id=7000).send_plain_request()


def reuse_ids(player: Player) -> None:
    for method, params in player.harmless_requests()[:1] + [
        ("tools/call", call) for call in player.slow_calls()[:1]
    ]:
        if first := player.send_request(method, params):
            player.send({**player.build_request(method, params), "id": first.id})
