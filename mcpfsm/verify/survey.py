"""Getting to know a server, and the fixed pass of the faults that are common in the field.

The two share their connections, since starting a server can take longer than all the rest.
"""

from collections.abc import Callable, Iterator
from functools import partial

from ..core.methods import LIST_KEYS
from ..core.vocabulary import (
    BATCHING_VERSION,
    HANDSHAKE_VERSIONS,
    META_SERVER_INFO,
    META_VERSION,
    MODERN,
    Json,
    member,
)
from . import moves
from .conversation import Conversation
from .dealings import Asked
from .links import VerifyError
from .player import Player
from .profile import SLOW_SECONDS, Profile, work_of
from .steps import DISCOVER, UNKNOWN_VERSION, Pace, Step, notification, params_of
from .strategies import Era, Manner, Plan

Visit = Callable[[Conversation], None]
_LISTS = [method for method in LIST_KEYS if method != "tasks/list"]
_NEWEST = HANDSHAKE_VERSIONS[-1]
#: A call that takes longer is timed only once.
_WORTH_REPEATING = 2.0


def introductions(*, with_tour: bool) -> Iterator[Visit]:
    """One connection in each era, which is enough to tell whether this is an MCP server."""
    for version in (_NEWEST, MODERN):
        yield partial(_visit, version=version, with_tour=with_tour)


def further_visits(profile: Profile, *, with_tour: bool) -> Iterator[Visit]:
    if profile.handshake_versions:
        for version in reversed(HANDSHAKE_VERSIONS[:-1]):
            yield partial(_visit, version=version, with_tour=with_tour)
    if with_tour and profile.handshake_versions:
        yield _offer_unknown_version
        yield _skip_handshake
    if with_tour and profile.calls:
        eras: list[Era] = ["handshake"] if profile.handshake_versions else []
        eras += ["modern"] if profile.speaks_modern else []
        yield from (partial(_call_declaring_nothing, era=era) for era in eras)


def _visit(conversation: Conversation, version: str, with_tour: bool) -> None:
    player = Player(conversation, Plan(era="modern" if version == MODERN else "handshake"))
    is_first_of_era = version == MODERN or not conversation.profile.handshake_versions
    if _discover(player) if version == MODERN else _shake_hands(player, version):
        if is_first_of_era:
            _take_stock(player)
        if with_tour:
            _tour(player, is_thorough=is_first_of_era)
    conversation.finish()
    if with_tour and is_first_of_era:
        conversation.take(Step(None))


def _answer(player: Player, asked: Asked | None) -> Json | None:
    """Wait for the result, and remember that a new connection serves this."""
    player.conversation.settle()
    if asked is None or "result" not in (asked.answer or {}):
        return None
    if not asked.result.get("isError"):
        player.profile.served.add((work_of(asked.message), asked.is_modern))
    return asked.result


def _shake_hands(player: Player, version: str) -> bool:
    profile = player.profile
    result = _answer(player, player.initialize(version))
    if result is None or result.get("protocolVersion") not in HANDSHAKE_VERSIONS:
        return False
    profile.capabilities[result["protocolVersion"]] = member(result, "capabilities")
    profile.identity = member(result, "serverInfo")
    player.confirm()
    return True


def _discover(player: Player) -> bool:
    profile, conversation = player.profile, player.conversation
    # Until it has answered, the server is not known to be modern, and so owes nothing.
    if probe := player.ask(DISCOVER):
        conversation.await_answer(probe, profile.timeout + 2 * (profile.startup or 0))
    versions = probe.result.get("supportedVersions") if probe else None
    if probe is None or not isinstance(versions, list) or MODERN not in versions:
        return False
    profile.capabilities[MODERN] = member(probe.result, "capabilities")
    profile.identity = profile.identity or member(member(probe.result, "_meta"), META_SERVER_INFO)
    player.referee.forgive_probe()
    _answer(player, player.ask(DISCOVER))  # This time it is held to the rules.
    return True


def _take_stock(player: Player) -> None:
    profile = player.profile
    for method in filter(player.offers, _LISTS):
        items = (_answer(player, player.ask(method)) or {}).get(LIST_KEYS[method])
        if isinstance(items, list):
            profile.lists[method] = [item for item in items if isinstance(item, dict)]
    for call in profile.calls if player.offers("tools/call") else ():
        _time(player, call)


def _time(player: Player, call: Json) -> None:
    """Make the call twice, since a first one often has caches to fill."""
    profile, conversation = player.profile, player.conversation
    work = work_of({"method": "tools/call", "params": call})
    is_timed = work in profile.durations
    seconds, contents = [], []
    for _ in range(1 if is_timed else 2):
        asked = player.ask("tools/call", call)
        if asked is None:
            return
        if not is_timed:
            conversation.await_answer(asked, profile.longest_call)
        result = _answer(player, asked) or {}
        if asked.answer is None:
            return
        listed = [tool.get("name") for tool in profile.lists.get("tools/list", [call])]
        if call["name"] not in listed and ("error" in asked.answer or result.get("isError")):
            known = ", ".join(map(str, listed)) or "none"
            raise VerifyError(f"the server has no tool {call['name']!r}. It lists: {known}")
        seconds.append(conversation.now - asked.sent_at)
        contents.append(result.get("content"))
        if seconds[0] > _WORTH_REPEATING:
            break
    if not is_timed:
        profile.durations[work] = min(seconds)
        if len(contents) == 2 and contents[0] == contents[1] and contents[0] is not None:
            profile.usual[work] = contents[0]


def _tour(player: Player, *, is_thorough: bool) -> None:
    if not player.is_modern:
        player.manner = Manner(id="77")
        player.ask("ping")
    if is_thorough:
        _tour_calls(player)
        if player.is_modern:
            method = "tools/list" if player.offers("tools/list") else DISCOVER
            player.ask(method, {"_meta": {META_VERSION: UNKNOWN_VERSION}})
            moves.ask_without_capabilities(player)
            moves.listen(player)
        else:
            player.send(notification("notifications/mcpfsm/unknown"))
        player.ask(moves.UNKNOWN_METHOD)
        for manner in (Manner(), Manner(pace=Pace.JOINED), Manner(split=True)):
            player.manner = manner
            player.ask(DISCOVER if player.is_modern else "ping")
        for twist in moves.twists_for(player) if player.is_http else ():
            moves.ask_twisted(player, twist)
    if player.version == BATCHING_VERSION:
        player.send([player.request("ping"), player.request("ping")])


def _tour_calls(player: Player) -> None:
    for call in player.calls(slow=False) + player.calls(slow=True):
        player.manner = Manner(token="new", log_level="debug")
        player.ask("tools/call", call)
    for call in player.calls(slow=True)[:1]:
        for request_id in (None, 0):
            player.manner = Manner(id=request_id, pace=Pace.SETTLED)
            if asked := player.ask("tools/call", call):
                _cancel_under_way(player, asked)
                player.conversation.settle()


def stopped_by_cancel(conversation: Conversation, call: Asked) -> set[str]:
    """Which of "answer" and "progress" a cancel stops, when the same call has another id."""
    player = Player(conversation, Plan(era="modern" if call.is_modern else "handshake"))
    if not call.is_modern:
        player.initialize()
        player.confirm()
    params = {k: v for k, v in params_of(call.message).items() if k in ("name", "arguments")}
    player.manner = Manner(id=102 if call.id == 101 else 101, token="new")
    control = player.ask(call.method, params)
    if control is None or not control.duration:
        return set()
    _cancel_under_way(player, control)
    conversation.wait(Pace.PROMPT)
    heard = len(player.referee.trace)
    conversation.await_answer(control, 2 * control.duration + player.profile.timeout)
    conversation.check_alive()
    if control.answer is not None or conversation.is_over:
        return set()
    later = (record.get("message") for record in player.referee.trace[heard:])
    return {"answer"} if any(map(player.dealings.reported_on, later)) else {"answer", "progress"}


def _cancel_under_way(player: Player, asked: Asked) -> None:
    """Cancel between two quick requests, whose answers show that the server had read each."""
    quick = DISCOVER if player.is_modern else "ping"
    player.manner = Manner(pace=Pace.MIDWAY if asked.duration > 4 * SLOW_SECONDS else Pace.PROMPT)
    player.ask(quick)
    player.cancel(asked.id)
    player.ask(quick)


def _offer_unknown_version(conversation: Conversation) -> None:
    Player(conversation, Plan()).initialize(UNKNOWN_VERSION)
    conversation.settle()


def _call_declaring_nothing(conversation: Conversation, era: Era) -> None:
    player = Player(conversation, Plan(era=era, capabilities={}))
    if not player.is_modern:
        player.initialize()
        player.confirm()
    for call in player.calls(slow=False) + player.calls(slow=True):
        player.ask("tools/call", call)
    conversation.finish()


def _skip_handshake(conversation: Conversation) -> None:
    player = Player(conversation, Plan())
    player.confirm()
    player.ask("tools/list")
    player.initialize()
    player.confirm()
    player.initialize()
    conversation.finish()
