"""Orderings over HTTP: other clients, and connections that break."""

from .....core.vocabulary import BATCHING_VERSION, Json
from .....monitor.steps import DROPS, MOST_CLIENTS, REOPENINGS, Disruption
from ..composer import Request
from ..player import ClientPlayer
from .routines import call_quick_tools, make_asking_calls, read_list, watch_changes


def _calls(calls: list[Json]) -> list[Request]:
    return [("tools/call", call) for call in calls]


def share_id(player: ClientPlayer) -> None:
    """With nothing else open, since each open call adds to the wait for an answer that is lost."""
    for request in _calls(player.slow_calls()[:1]):
        player.collide(player.connect_another(), request, request)


def collide(player: ClientPlayer) -> None:
    other, plain = player.connect_another(), (player.plain_method, None)
    slow, quick = _calls(player.slow_calls()[:1]), _calls(player.quick_calls())
    for request in slow:
        player.collide(other, request, request, cancels=0)
        player.collide(other, request, request, cancels=1)
        other.collide(player, request, (*quick, plain)[0], cancels=1)
    for request in (*quick, *((method, None) for method in player.lists()[:1])):
        player.collide(other, request, request)
        other.collide(player, request, plain)
    for method in player.lists():  # One client's paging must not move the other's place.
        for cursor in read_list(player, method, 1):
            read_list(other, method)
            player.follow_cursor((method, cursor))
    list(make_asking_calls(player))
    list(make_asking_calls(other))
    for question in other.history.questions:  # Before the first client has replied to its own.
        other.reply_to_question(question, "decline")
    player.connection.settle()
    for call in player.slow_calls()[:1]:  # Progress that goes astray then has an unknown token.
        player.with_manner(token="new").call(call)
        other.send_plain_request()
        other.call(call)


def differ(player: ClientPlayer) -> None:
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
    watch_changes(eager)
    for client in (modest, eager, modest, player):
        for method in modest.lists() if modest.in_session else ():
            read_list(modest, method)
        call_quick_tools(client, log_level="debug" if client is eager else None)
    player.connect_another(other_era=True).send_plain_request()


def watch_and_stop(player: ClientPlayer) -> ClientPlayer:
    """The first client goes on being told of changes while another, which is returned, stops."""
    watch_changes(player)
    call_quick_tools(player)
    call_quick_tools(player)
    other = player.connect_another()
    listen = watch_changes(other)
    call_quick_tools(player)
    if listen is not None:
        other.cancel(listen.id)
    elif other.offers("resources/unsubscribe"):
        other.unsubscribe_from_resource(other.uris()[0])
    call_quick_tools(player)
    return other


def come_and_go(player: ClientPlayer) -> None:
    other = watch_and_stop(player)
    for leaves_streams in (True, False):
        watch_changes(other)
        for call in player.slow_calls()[:1]:
            player.collide(other, ("tools/call", call), ("tools/call", call))
        list(make_asking_calls(other))
        other.send_plain_request()
        other.leave(leaves_streams)
        player.connection.settle()
        call_quick_tools(player)
        other = player.connect_another() if leaves_streams else other


def stall_others(player: ClientPlayer) -> None:
    calls = [each for each in player.unasking_requests() if each[1] in player.quick_calls()]
    for request in calls[: MOST_CLIENTS - 1] or [(player.plain_method, None)]:
        other = player.connect_another()
        watch_changes(other)
        other.with_manner(token="new").stall(request)
    call_quick_tools(player)
    call_quick_tools(player)


def drop_requests(player: ClientPlayer) -> None:
    plain = player.plain_method, None
    player.drop_request(plain, Disruption.CUT)
    calls = _calls(player.slow_calls()[:1] + player.quick_calls())
    for how in DROPS if player.in_session else ():
        for request in (*filter(player.unasking_requests().__contains__, calls), plain):
            player.with_manner(token="new").drop_request(request, how)
            player.send_plain_request()
    for call in player.slow_calls()[:1]:  # This call outlasts the abandoned ones.
        player.call(call)


def disrupt_gets(player: ClientPlayer) -> None:
    if player.in_session:
        watch_changes(player)
        call_quick_tools(player)
        call_quick_tools(player)
        for how in (Disruption.SECOND_GET, Disruption.OLDER_GET_DROPPED, *REOPENINGS[::-1]):
            player.disrupt_get(how)
            for _ in range(3):
                call_quick_tools(player, token="new")
