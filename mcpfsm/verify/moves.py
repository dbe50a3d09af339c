"""Everything that the client can do next, and when it can.

A move knows nothing of any fault. It is one thing that some client somewhere does, and faults turn
up where moves meet in an order that the server's author did not think of.
"""

from collections.abc import Callable

from attrs import evolve, frozen

from ..core.methods import LIST_KEYS, LISTEN_FILTERS, RESOURCE_UPDATED, declares
from ..core.vocabulary import (
    BATCHING_VERSION,
    HANDSHAKE_VERSIONS,
    LOG_LEVELS,
    META_CAPABILITIES,
    META_VERSION,
    Json,
    member,
)
from .dealings import Asked
from .player import Player
from .steps import (
    CANCELLED,
    DISCOVER,
    LISTEN,
    UNKNOWN_VERSION,
    Pace,
    Twist,
    answer_to,
    notification,
    params_of,
    reply_to,
)
from .strategies import Manner

_Play = Callable[[Player], object]
_LISTS = [method for method in LIST_KEYS if method != "tasks/list"]
_UNKNOWN_URI = "mcpfsm://no-such-resource"
UNKNOWN_METHOD = "mcpfsm/unknown"


@frozen(eq=False)
class Move:
    name: str
    family: str
    when: _Play
    play: _Play


MOVES: list[Move] = []


def move(family: str, when: _Play) -> Callable[[_Play], _Play]:
    def register(play: _Play) -> _Play:
        MOVES.append(Move(play.__name__, family, when, play))
        return play

    return register


def mistake(when: _Play) -> Callable[[_Play], _Play]:
    return move("misbehave", lambda p: p.may_misbehave and when(p))


# Opening.


@move("open", lambda p: not (p.is_modern or p.has_offered))
def initialize(p: Player) -> None:
    p.initialize()


@move("open", lambda p: p.referee.agreement and not p.has_confirmed)
def confirm(p: Player) -> None:
    p.confirm()


@move("open", lambda p: p.is_modern or (p.plan.era == "both" and not p.dealings.asked))
def discover(p: Player) -> None:
    p.is_modern = True
    p.ask(DISCOVER)


# Asking.


@move("ask", lambda p: p.referee.agreement and not p.is_modern)
def ping(p: Player) -> None:
    p.ask("ping")


@move("ask", lambda p: any(map(p.offers, _LISTS)))
def list_items(p: Player) -> None:
    method = p.dice.choice([method for method in _LISTS if p.offers(method)])
    p.ask(method, {"cursor": "no-such-cursor"} if p.dice.random() < 0.1 else None)


def _uri(p: Player) -> str:
    return p.dice.choice([*p.profile.names_in("resources/list", "uri")[:2] * 4, _UNKNOWN_URI])


@move("ask", lambda p: p.offers("resources/read"))
def read_resource(p: Player) -> None:
    p.ask("resources/read", {"uri": _uri(p)})


@move("ask", lambda p: p.offers("prompts/get"))
def get_prompt(p: Player) -> None:
    name = p.dice.choice([*p.profile.names_in("prompts/list", "name")[:2], "no-such-prompt"])
    if p.offers("completion/complete") and p.dice.random() < 0.4:
        argument = {"name": "x", "value": ""}
        p.ask(
            "completion/complete",
            {"ref": {"type": "ref/prompt", "name": name}, "argument": argument},
        )
    else:
        p.ask("prompts/get", {"name": name})


@move("ask", lambda p: p.may_ask)
def ask_unknown(p: Player) -> None:
    p.ask(p.dice.choice((UNKNOWN_METHOD, "ping")) if p.is_modern else UNKNOWN_METHOD)


@move("ask", lambda p: p.is_modern and p.may_ask)
def ask_in_unknown_version(p: Player) -> None:
    method = "tools/list" if p.offers("tools/list") and p.dice.random() < 0.7 else DISCOVER
    p.ask(method, {"_meta": {META_VERSION: UNKNOWN_VERSION}})


@move("ask", lambda p: p.is_modern and p.may_ask)
def ask_without_capabilities(p: Player) -> None:
    request = p.request("tools/list" if p.offers("tools/list") else DISCOVER)
    del request["params"]["_meta"][META_CAPABILITIES]
    p.send(request)


@move("ask", lambda p: p.offers("logging/setLevel"))
def set_log_level(p: Player) -> None:
    p.ask("logging/setLevel", {"level": p.dice.choice((*LOG_LEVELS, "debug", "emergency"))})


def _harmless_request(p: Player) -> Json:
    calls = p.calls(slow=False) + p.calls(slow=True)
    if calls and p.dice.random() < 0.4:
        return p.request("tools/call", p.dice.choice(calls))
    return p.request(p.dice.choice(["ping", *filter(p.offers, _LISTS)]))


@move("batch", lambda p: p.in_session and p.version == BATCHING_VERSION)
def batch(p: Player) -> None:
    manner, p.manner = p.manner, Manner()
    members = [_harmless_request(p) for _ in range(p.dice.choice((1, 2, 2, 3, 0)))]
    if not members or p.dice.random() < 0.4:
        extra = notification("notifications/mcpfsm/unknown")
        if (running := p.dealings.running) and p.dice.random() < 0.5:
            extra = notification(CANCELLED, {"requestId": running[-1].id})
        members.insert(p.dice.randrange(len(members) + 1), extra)
    p.manner = manner
    p.send(members)


# Calling. Each quick call is a move of its own in `moves_for`.


@move("call_slowly", lambda p: p.calls(slow=True) and len(p.dealings.running) < 5)
def call_slowly(p: Player) -> None:
    p.ask("tools/call", p.dice.choice(p.calls(slow=True)))


@move("call_slowly", lambda p: p.calls(slow=True) and 0 < len(p.dealings.running) < 5)
def overlap(p: Player) -> None:
    call_slowly(p)


def moves_for(calls: list[Json]) -> list[Move]:
    def calling(call: Json) -> Move:
        return Move(
            f"call {call['name']}",
            "call",
            lambda p: call in p.calls(slow=False),
            lambda p: p.ask("tools/call", call),
        )

    return [*MOVES, *map(calling, calls)]


# Cancelling.


def _may_notify(p: Player) -> bool:
    return p.may_ask and not (p.is_http and p.is_modern)


def _finished(p: Player) -> list[Asked]:
    """Those that a cancel may yet name, since it can cross the answer."""
    busy = {asked.id for asked in p.dealings.open}
    openers = {asked.id for asked in p.dealings.asked if asked.method == "initialize"}
    return [a for a in p.dealings.asked[-4:] if a.answer and a.id not in busy | openers]


@move("cancel", lambda p: p.may_ask and p.dealings.running)
def cancel_running(p: Player) -> None:
    p.cancel(p.dice.choice(p.dealings.running).id)


@move("cancel", lambda p: any(map(p.offers, _LISTS)))
def ask_and_cancel(p: Player) -> None:
    request = _harmless_request(p)
    if p.send(request):
        p.manner = Manner(pace=p.dice.choice((Pace.JOINED, Pace.HURRIED)))
        p.cancel(request["id"])


@move("cancel", lambda p: _may_notify(p) and _finished(p))
def cancel_finished(p: Player) -> None:
    p.cancel(p.dice.choice(_finished(p)).id)


@move("cancel", lambda p: _may_notify(p) and any(a.cancel_step for a in p.dealings.open[-3:]))
def cancel_again(p: Player) -> None:
    p.cancel(next(a for a in reversed(p.dealings.open) if a.cancel_step).id)


@mistake(_may_notify)
def cancel_unknown(p: Player) -> None:
    # One choice is an id that is about to be used, which a server must not hold against it.
    p.cancel(p.dice.choice((p.conversation.fresh_id(), "no-such-request")))


# Subscribing.


@move("subscribe", lambda p: p.offers("resources/subscribe"))
def subscribe(p: Player) -> None:
    p.ask("resources/subscribe", {"uri": _uri(p)})


@move("subscribe", lambda p: p.offers("resources/unsubscribe"))
def unsubscribe(p: Player) -> None:
    earlier = [a for a in p.dealings.asked if a.method == "resources/subscribe"]
    uri = params_of(earlier[-1].message)["uri"] if earlier else _uri(p)
    p.ask("resources/unsubscribe", {"uri": uri})


@move("subscribe", lambda p: p.offers(LISTEN) and len(p.dealings.listens) < 3)
def listen(p: Player) -> None:
    wanted = {
        key: [_uri(p)] if method == RESOURCE_UPDATED else True
        for method, key in LISTEN_FILTERS.items()
        if p.dice.random() < 0.55
    }
    p.ask(LISTEN, {"notifications": wanted})


@move("subscribe", lambda p: p.dealings.listens)
def cancel_listen(p: Player) -> None:
    p.cancel(p.dice.choice(p.dealings.listens).id)


# Replying and notifying.


@move("reply", lambda p: p.dealings.questions)
def accept(p: Player) -> None:
    how = p.dice.choice(("accept", "accept", "decline"))
    p.send(reply_to(p.dice.choice(p.dealings.questions), how))


@move("reply", lambda p: p.dealings.questions)
def refuse(p: Player) -> None:
    p.send(reply_to(p.dice.choice(p.dealings.questions), "refuse"))


@move("reply", lambda p: p.dealings.withdrawn)
def reply_late(p: Player) -> None:
    p.send(reply_to(p.dealings.withdrawn[0]))


@move("reply", lambda p: p.is_modern and p.dealings.wanting_input)
def retry_with_input(p: Player) -> None:
    asked = p.dealings.wanting_input[-1]
    wanted = member(asked.result, "inputRequests")
    how = p.dice.choice(("accept", "accept", "decline"))
    params = {
        k: v for k, v in params_of(asked.message).items() if k not in ("_meta", "requestState")
    }
    params["inputResponses"] = {key: answer_to(member(wanted, key), how) for key in wanted}
    p.ask(asked.method, params)


@move("ask", lambda p: p.in_session or (p.may_misbehave and _may_notify(p)))
def notify(p: Player) -> None:
    has_roots = p.in_session and declares(p.plan.capabilities, ("roots", "listChanged"))
    roots = ["notifications/roots/list_changed"] * 2 if has_roots else []
    p.tell(p.dice.choice([*roots, "notifications/mcpfsm/unknown"]))


# HTTP.


@move("ask", lambda p: p.is_http and p.may_ask)
def twist_headers(p: Player) -> None:
    p.manner = evolve(p.manner, pace=Pace.PROMPT)
    ask_twisted(p, p.dice.choice(twists_for(p)))


def twists_for(p: Player) -> list[Twist]:
    anywhere = [Twist.FOREIGN_ORIGIN, Twist.UNKNOWN_VERSION]
    if not p.is_modern:
        return [*anywhere, Twist.NO_SESSION, Twist.UNKNOWN_SESSION]
    named = [Twist.WRONG_NAME] if p.offers("resources/read") else []
    return [*anywhere, Twist.NO_METHOD, Twist.WRONG_METHOD, *named]


def ask_twisted(p: Player, twist: Twist) -> None:
    if twist is Twist.WRONG_NAME:
        p.send(p.request("resources/read", {"uri": _UNKNOWN_URI}), twist)
    else:
        p.send(p.request(DISCOVER if p.is_modern else "ping"), twist)


# Breaking the rules.


@mistake(lambda p: not (p.is_modern or p.referee.is_ready))
def ask_early(p: Player) -> None:
    p.ask(p.dice.choice(("tools/list", "tools/list", "ping")))


@mistake(lambda p: not p.is_modern and (p.has_confirmed or not p.referee.agreement))
def confirm_out_of_place(p: Player) -> None:
    p.confirm()


@mistake(lambda p: p.has_offered and not p.is_modern)
def initialize_again(p: Player) -> None:
    p.initialize(p.dice.choice((None, *HANDSHAKE_VERSIONS)))


@mistake(lambda p: not (p.is_modern or p.has_offered))
def initialize_badly(p: Player) -> None:
    p.ask("initialize", {"capabilities": {}})


@mistake(lambda p: p.has_offered and not p.is_modern)
def cancel_initialize(p: Player) -> None:
    p.cancel(next((a.id for a in p.dealings.asked if a.method == "initialize"), 1))


@mistake(lambda p: p.in_session and not all(map(p.offers, _LISTS)))
def ask_undeclared(p: Player) -> None:
    p.ask(p.dice.choice([method for method in _LISTS if not p.offers(method)]))


@mistake(lambda p: p.may_ask and p.dealings.asked)
def reuse_id(p: Player) -> None:
    earlier = p.dice.choice(p.dealings.running or p.dealings.asked)
    p.send({**_harmless_request(p), "id": earlier.id})


@mistake(lambda p: p.may_ask)
def send_malformed(p: Player) -> None:
    sound = p.request(DISCOVER if p.is_modern else "ping")
    forms: tuple[object, ...] = (
        "{not json",
        [],
        [sound],
        {**sound, "id": None},
        {**sound, "params": "text"},
    )
    p.send(p.dice.choice(forms))
