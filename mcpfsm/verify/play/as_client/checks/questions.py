"""The server's questions: each kind of reply, and replies that come late."""

from collections.abc import Iterator

from .....core.vocabulary import Json
from .....monitor.requests import SeenRequest
from .....monitor.steps import Pace
from ....messages import (
    Attitude,
    reply_to,
)
from ..player import Player
from .calls import call_quick_tools


def asking_calls(player: Player) -> Iterator[SeenRequest]:
    """Make each call that is known to ask something, and wait until it has."""
    for call in player.quick_calls() + player.slow_calls():
        if asks(player, call) and (request := player.call(call)):
            player.connection.await_answer(request, player.profile.timeout)
            yield request


def treat_questions(player: Player, attitude: Attitude) -> None:
    for request in asking_calls(player):
        for question in player.history.questions[:]:
            player.send(reply_to(question, attitude))
        if request in player.history.wanting_input:
            player.retry(request, attitude)
        call_quick_tools(player)


def keep_questions_waiting(player: Player) -> None:
    """Reply to two at once in reverse order, and to a third only after its call was cancelled."""
    for _ in asking_calls(player):
        player.send_plain_request(withholds_replies=True)
        player.ping_with_servers_id()
    list(asking_calls(player))
    for question in player.history.questions[::-1]:
        player.send(reply_to(question))
    for request in player.history.wanting_input[:-3:-1]:
        player.retry(request, "accept")
    player.connection.settle()
    for request in asking_calls(player):
        if request.answer is None:
            player.cancel(request.id)
            player.send_plain_request(withholds_replies=True)
            for question in player.history.questions + player.history.withdrawn:
                player.send(reply_to(question))
    call_quick_tools(player)


def ping_before_replying(player: Player) -> None:
    """A server may ask for the roots as soon as the handshake is complete."""
    player.send_plain_request(withholds_replies=True)
    player.send_plain_request(withholds_replies=True)


def asks(player: Player, call: Json) -> bool:
    return player.profile.asks(call)


def call_before_initialized(player: Player) -> None:
    """A server may refuse such a call, hold it back or serve it. But it should not ask yet."""
    player.initialize()
    player.connection.settle()
    for call in player.early_calls():
        if asks(player, call) or not player.profile.duration(call):
            player.call(call)
    if player.session.agreement is not None:
        player.with_manner(pace=Pace.SETTLED).send_initialized()
