"""What makes a client's script plainer, and which of its steps a fault is likely to need."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from attrs import evolve

from ....core.vocabulary import META_CAPABILITIES, META_LOG_LEVEL, Json, is_id
from ....monitor.messages import (
    CANCELLED,
    DISCOVER,
    FUTURE_VERSION,
    INITIALIZED,
    LISTEN,
    SWITCHES,
    UNKNOWN_VERSION,
    is_modern,
    meta_of,
    params_of,
    with_params,
)
from ....monitor.steps import JsonLayout, Pace, Script, Step
from ..role import Simplifier
from .composer import NEWEST_HANDSHAKE

_SMALLER_PADDINGS = (5000, 70_000)
_RECENT_STEPS = 40
_SWITCHES = (*SWITCHES, LISTEN)


class ClientSimplifier(Simplifier):
    def opening(self, script: Script) -> set[int]:
        methods = [step.method if step.client == 0 else None for step in script]
        return {methods.index(each) for each in ("initialize", INITIALIZED) if each in methods}

    def guesses(self, script: Script, subject: int) -> Iterator[set[int]]:
        """Each with the handshakes of its clients, which may be all that another client adds."""
        handshakes = [
            i for i, step in enumerate(script) if step.method in ("initialize", INITIALIZED)
        ]
        for kept in self._guesses(script, subject):
            clients = {script[i].client for i in kept if 0 <= i < len(script)} - {0}
            yield kept | {i for i in handshakes if script[i].client in clients}

    def _guesses(self, script: Script, subject: int) -> Iterator[set[int]]:
        """Most faults need only the handshake, and the last few steps before they show."""
        indices, last = range(len(script)), len(script) - 1
        spellings = _ids_as_text(script[subject])
        cancels = {i for i in indices if i > subject and str(_target(script[i])) in spellings}
        yield {subject} | cancels
        if late := {i for i in indices if i >= subject and script[i].delays_reading}:
            yield set(range(subject - 16, subject + 1)) | late  # With what filled the pipe.
        # What a call causes may depend on its earlier calls, and on what was switched in between.
        recent = indices[max(0, subject - _RECENT_STEPS) : subject]
        switches = {i for i in recent if script[i].method in _SWITCHES}
        if switches and script[subject].method == "tools/call":
            tool = _tool_of(script[subject])
            calls = [i for i in recent if _tool_of(script[i]) == tool]
            ends = {i for i in recent if script[i].method == CANCELLED and i > min(switches)}
            yield {subject, *calls[-3:]} | switches | ends
        yield {subject - 1, subject, last} | cancels
        # A server that takes 1 and "1" for one id mixes up their answers and their cancels.
        # The first step stays, since its answer shows that the server echoes an id unchanged.
        yield {0, subject} | {i for i in indices if _ids_as_text(script[i]) & spellings}
        yield set(range(subject - 5, subject + 5)) | cancels
        # Or else whatever concerns the same feature, such as `resources/`, or switches one.
        features = [(step.method or "").partition("/")[0] for step in script]
        alike = {i for i in indices if features[i] == features[subject]}
        yield alike & {*recent, subject}
        yield alike
        yield set(range(subject - 16, subject + 8)) | cancels
        yield {i for i in indices if not script[i].is_plain} | {subject}

    def simplifications(self) -> Sequence[Callable[[Step], Step]]:
        return [
            lambda step: evolve(step, split=False),
            lambda step: evolve(step, layout=JsonLayout.COMPACT),
            lambda step: evolve(step, padding=0),
            lambda step: evolve(step, withholds_replies=False),
            lambda step: evolve(step, delays_reading=False),
            lambda step: evolve(step, disruption=None),
            lambda step: evolve(step, pace=Pace.PROMPT),
            _dropping("progressToken"),
            _dropping(META_LOG_LEVEL),
            _each_message(_without_capabilities),
            _each_message(_offering_known_version),
        ]

    def replacements(self, step: Step) -> Iterator[Step]:
        if isinstance(step.message, list):  # One of its members, or a batch of that one alone.
            parts = [*step.members, *([member] for member in step.members)]
            yield from (evolve(step, message=part) for part in parts)
        elif step.has_request and step.method != "initialize":
            yield evolve(step, message=_plain_request(step.message))
            smaller = (size for size in _SMALLER_PADDINGS if size < step.padding)
            yield from (evolve(step, padding=size) for size in smaller)

    def renumberings(self, script: Script) -> Iterator[Script]:
        """Number the requests from 1: all of them, or all but those of one id."""
        requests = (m for step in script for m in step.members if "method" in m)
        ids = list(dict.fromkeys(request["id"] for request in requests if is_id(request.get("id"))))
        for spared in (None, *ids):
            numbers = (number for number in range(1, len(ids) + 2) if number != spared)
            names = {old: old if old == spared else next(numbers) for old in ids}
            renamed = list(map(_renaming(names), script))
            if renamed == script:
                return
            yield renamed


def _tool_of(step: Step) -> object:
    return params_of(step.message).get("name") if step.method == "tools/call" else None


def _target(step: Step) -> Any:
    return params_of(step.message).get("requestId") if step.method == CANCELLED else ()


def _ids_as_text(step: Step) -> set[str]:
    ids = [_target(step), *(message.get("id") for message in step.members)]
    return {str(each) for each in ids if is_id(each)}


def _each_message(change: Callable[[Json], Json]) -> Callable[[Step], Step]:
    def simplify(step: Step) -> Step:
        if isinstance(step.message, list):
            return evolve(
                step, message=[change(m) if isinstance(m, dict) else m for m in step.message]
            )
        return evolve(step, message=change(step.message)) if step.members else step

    return simplify


def _dropping(key: str) -> Callable[[Step], Step]:
    def drop(message: Json) -> Json:
        if key not in meta_of(message):
            return message
        meta = {name: value for name, value in meta_of(message).items() if name != key}
        params = {name: value for name, value in params_of(message).items() if name != "_meta"}
        return {**message, "params": params | ({"_meta": meta} if meta else {})}

    return _each_message(drop)


def _renaming(names: dict[Any, Any]) -> Callable[[Step], Step]:
    def rename(message: Json) -> Json:
        target = params_of(message).get("requestId")
        if is_id(target) and target in names:
            return with_params(message, requestId=names[target])
        if "method" in message and is_id(message.get("id")):
            return {**message, "id": names[message["id"]]}
        return message

    return _each_message(rename)


def _plain_request(request: Json) -> Json:
    plain = {key: value for key, value in request.items() if key != "params"}
    if not isinstance(request.get("params", {}), dict):
        return {**request, "method": "ping"}
    if is_modern(request):
        return {**plain, "method": DISCOVER, "params": {"_meta": meta_of(request)}}
    return {**plain, "method": "ping"}


def _without_capabilities(message: Json) -> Json:
    if META_CAPABILITIES in meta_of(message):
        return with_params(message, _meta={**meta_of(message), META_CAPABILITIES: {}})
    if "capabilities" in params_of(message):
        return with_params(message, capabilities={})
    return message


def _offering_known_version(message: Json) -> Json:
    is_unknown = params_of(message).get("protocolVersion") in (UNKNOWN_VERSION, FUTURE_VERSION)
    return with_params(message, protocolVersion=NEWEST_HANDSHAKE) if is_unknown else message
