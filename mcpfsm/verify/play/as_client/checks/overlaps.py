"""Cancels, overlapping calls and load."""

from .....core.vocabulary import BATCHING_VERSION, Json
from .....monitor.details import SLOW_SECONDS
from .....monitor.messages import LISTEN, UNKNOWN_METHOD
from .....monitor.requests import SeenRequest
from .....monitor.steps import Pace
from ..player import Player
from .calls import call_quick_tools
from .questions import asking_calls, asks
from .switches import listen_for_everything

_OVERLAPPING_CALLS, _CANCELLED_CALLS = 40, 10
#: How often each kind of request is repeated on one connection. It is less often over HTTP, where
#: each costs far more, and in the second era of a server that has both.
_REPEATS, _FEWER_REPEATS, _AT_ONCE = 120, 20, 70


def cancel_under_way(player: Player, request: SeenRequest) -> None:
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


def cancel_in_batch(player: Player) -> None:
    """The first member runs or asks, and is cancelled. The others are still owed their answers."""
    asking = [call for call in player.quick_calls() if asks(player, call)]
    for call in asking[:1] + player.slow_calls()[:1] if player.version == BATCHING_VERSION else ():
        batch = [player.with_manner(token="new").build_request("tools/call", call)]
        batch += [player.with_manner().build_request("tools/call", call)]
        if first := player.send([*batch, player.build_request("ping")]):
            player.cancel(first.id)
            player.connection.settle()


def overlap_calls(player: Player) -> None:
    for call in player.slow_calls()[:1]:
        older = player.with_manner(token="new").call(call)
        player.send_plain_request()
        player.with_manner(token="new").call(call)
        for request in player.harmless_requests():
            player.send_request(*request)
        if older:
            player.cancel(older.id)


def use_lookalike_ids(player: Player) -> None:
    """Two pairs such as 1 and "1". One call of the first pair is cancelled."""
    for call in player.slow_calls()[:1]:
        number = 5000 + len(player.history.sent)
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
    quick = [call for call in player.quick_calls() if not asks(player, call)]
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


def leave_everything_open(player: Player) -> None:
    """For the end of input to find: a subscription or a listen, a question, and a running call."""
    if player.offers("resources/subscribe"):
        player.send_request("resources/subscribe", {"uri": player.uris()[0]})
    if player.offers(LISTEN):
        listen_for_everything(player)
    list(asking_calls(player))
    for call in player.slow_calls()[:1]:
        player.with_manner(token="new").call(call)


def send_many_at_once(player: Player) -> None:
    for _ in range(_FEWER_REPEATS if player.is_http else _AT_ONCE):
        player.with_manner(pace=Pace.JOINED).send_plain_request()
