"""Orderings with many requests open: cancels, overlapping calls, bursts and a slow reader."""

from .....core.vocabulary import BATCHING_VERSION
from .....monitor.details import SLOW_SECONDS
from .....monitor.messages import UNKNOWN_METHOD
from .....monitor.requests import SeenRequest
from .....monitor.steps import Pace
from ..composer import Request
from ..player import ClientPlayer
from .features import LONG_ID
from .routines import call_quick_tools, make_asking_calls, make_request, watch_changes

#: Just past 1 MiB, a common limit.
_LONGEST_LINE = 1_100_000
#: Enough long answers to fill a pipe, and enough short ones to fill a queue behind it.
_LONG_ANSWERS, _QUEUED_ANSWERS = 10, 140
_OVERLAPPING_CALLS, _CANCELLED_CALLS = 40, 10
#: How often each kind of request is repeated on one connection. Fewer are sent over HTTP, where
#: each costs far more, and in the second era of a server that has both.
_REPEATS, _FEWER_REPEATS, _AT_ONCE = 120, 20, 70


def cancel_under_way(player: ClientPlayer, request: SeenRequest | None) -> None:
    """Cancel between two plain requests, whose answers show that the server had read each."""
    if request is not None:
        pace = Pace.MIDWAY if request.duration > 4 * SLOW_SECONDS else Pace.PROMPT
        player.with_manner(pace=pace).send_plain_request()
        player.cancel(request.id)
        player.send_plain_request()


def cancel_calls(player: ClientPlayer) -> None:
    for call in player.slow_calls()[:1]:
        # Side by side, so that they are watched in the time of one.
        for request_id in (None, "cancel me"):
            request = player.with_manner(id=request_id, token="new", log_level="debug").call(call)
            cancel_under_way(player, request)
            if request and request_id and player.may_notify:
                player.cancel(request.id)
        player.with_manner(token="used").call(call)
        call_quick_tools(player)


def cancel_late(player: ClientPlayer) -> None:
    if (request := player.send_plain_request()) and player.may_notify:
        player.with_manner(pace=Pace.SETTLED).cancel(request.id)


def cancel_repeatedly(player: ClientPlayer) -> None:
    """Whatever a call holds has to be given back when it is cancelled, or the next is stuck."""
    for call in player.slow_calls()[: int(player.profile.is_concurrent)]:
        for _ in range(_CANCELLED_CALLS):
            if request := player.call(call):
                player.send_plain_request()
                player.cancel(request.id)
        player.call(call)


def cancel_id_zero(player: ClientPlayer) -> None:
    """This has to come first, while the id 0 is unused."""
    for call in player.slow_calls()[:1]:
        cancel_under_way(player, player.with_manner(id=0).call(call))


def cancel_in_batch(player: ClientPlayer) -> None:
    """The first member runs or asks, and is cancelled. The others are still owed their answers."""
    asking = list(filter(player.profile.asks, player.quick_calls()))
    for call in asking[:1] + player.slow_calls()[:1] if player.version == BATCHING_VERSION else ():
        batch: list[Request] = [("tools/call", call), ("tools/call", call), ("ping", None)]
        if first := player.with_manner(token="new").send_batch(batch):
            player.cancel(first.id)
            player.connection.settle()


def overlap_calls(player: ClientPlayer) -> None:
    for call in player.slow_calls()[:1]:
        older = player.with_manner(token="new").call(call)
        player.send_plain_request()
        player.with_manner(token="new").call(call)
        for request in player.harmless_requests():
            make_request(player, request)
        if older:
            player.cancel(older.id)


def use_lookalike_ids(player: ClientPlayer) -> None:
    """Two pairs such as 1 and "1". In the first pair, the call with the string is cancelled.

    A server that stops the wrong call then answers under the string. That cannot pass for the
    answer to the number, since the server has already shown that it echoes a number as a number.
    """
    for call in player.slow_calls()[:1]:
        number = 5000 + len(player.history.sent)
        ids = str(number), number, number + 1, str(number + 1)
        first, *_ = [player.with_manner(id=each).call(call) for each in ids]
        cancel_under_way(player, first)


def send_bursts(player: ClientPlayer) -> None:
    for method, params in player.harmless_requests():
        is_skipped = params in player.slow_calls() or method in player.lists()[1:]
        for cancelled in () if is_skipped else (2, 0, 2):
            player.send_burst((method, params), 3, cancelled)
            player.connection.settle()


def send_many_at_once(player: ClientPlayer) -> None:
    for _ in range(_FEWER_REPEATS if player.is_http else _AT_ONCE):
        player.with_manner(pace=Pace.JOINED).send_plain_request()


def overlap_many_calls(player: ClientPlayer) -> None:
    for call in player.slow_calls()[: int(player.profile.is_concurrent)]:
        sent = [player.with_manner(pace=Pace.HURRIED).call(call) for _ in range(_OVERLAPPING_CALLS)]
        player.send_plain_request()
        for request in filter(None, sent[::2]):
            player.with_manner(pace=Pace.HURRIED).cancel(request.id)
        player.call(call)


def repeat_requests(player: ClientPlayer) -> None:
    methods = player.plain_method, *player.lists()[:1], UNKNOWN_METHOD
    quick = [("tools/call", call) for call in player.quick_calls() if not player.profile.asks(call)]
    needs_fewer = player.is_http or (player.is_modern and player.profile.speaks_both_eras)
    for request in (*((method, None) for method in methods), *quick[:1]):
        for number in range(_FEWER_REPEATS if needs_fewer else _REPEATS):
            is_waiting = player.is_http or number % _AT_ONCE == 0
            make_request(
                player.with_manner(pace=Pace.PROMPT if is_waiting else Pace.JOINED), request
            )


def read_late(player: ClientPlayer) -> None:
    """The server's writes block, or are taken only in part, and it has to lose nothing."""
    if not player.is_http:
        for number in range(_LONG_ANSWERS):
            player.with_manner(pace=Pace.JOINED, id=f"{number}{LONG_ID}").send_plain_request()
        for _ in range(_QUEUED_ANSWERS):
            player.with_manner(pace=Pace.JOINED).send_plain_request()
        player.with_manner(pace=Pace.JOINED).request_and_stop_reading((player.plain_method, None))
    for call in player.quick_calls() if player.is_http else ():
        player.with_manner(token="new").request_and_stop_reading(("tools/call", call))


def leave_everything_open(player: ClientPlayer) -> None:
    """For the end of input to find: a subscription or a listen, a question, and a running call."""
    watch_changes(player)
    list(make_asking_calls(player))
    for call in player.slow_calls()[:1]:
        player.with_manner(token="new", log_level="debug").call(call)
        player.with_manner(pace=Pace.MIDWAY).send_plain_request()  # To see where its news goes.


def send_longest_line(player: ClientPlayer) -> None:
    player.request_at_length((player.plain_method, None), _LONGEST_LINE)
