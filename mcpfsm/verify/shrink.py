"""Making a script short and plain, in few runs.

Hypothesis's shrinker expects thousands of cheap, repeatable runs. Here each costs a process and
may go differently, so this works on the script itself and tries its best guesses first.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from attrs import evolve

from ..core.vocabulary import HANDSHAKE_VERSIONS, META_CAPABILITIES, META_LOG_LEVEL, Json, is_id
from .steps import (
    CANCELLED,
    INITIALIZED,
    UNKNOWN_VERSION,
    Pace,
    Step,
    meta_of,
    params_of,
    with_params,
)

Script = list[Step]
#: Plays a script. If the fault shows, gives the steps that were taken until it did.
Trial = Callable[[Script], Script | None]
_SHORT = 8


def shrink(script: Script, culprit: int | None, trial: Trial) -> None:
    """Try ever smaller scripts. `culprit` is the step that the fault is about, if one is."""
    tried: list[Script] = []
    is_confirmed = False

    def accept(candidate: Script) -> bool:
        nonlocal script, is_confirmed
        if not candidate or candidate in tried or (is_confirmed and candidate == script):
            return False
        tried.append(candidate)
        taken = trial(candidate)
        if taken is not None:
            script, is_confirmed = taken, True
        return taken is not None

    if not any(map(accept, _guesses(script, culprit))) and not (accept(script) or trial(script)):
        return
    plainest = _simplified(script, _SIMPLIFICATIONS)
    accept(next(_renamings(plainest), plainest))
    # A fault needs few kinds of step, however they are spread.
    for kind, count in Counter(map(_kind, script)).most_common():
        if count > 1 or len(script) > _SHORT:
            doomed = {index for index, step in enumerate(script) if _kind(step) == kind}
            accept(_without(script, doomed - _opening(script)))
    size = max(1, len(script) // 3)
    while True:
        before, end = len(script), len(script)
        while end > 0:
            doomed = set(range(max(0, end - size), end))
            doomed -= _opening(script) if size > 1 else set()
            if doomed:
                accept(_without(script, doomed))
            end = min(end - size, len(script))
        if size == 1 and len(script) == before:
            break
        size = max(1, min(size // 2, len(script) // 3))
    before_simplifying = script
    for simplify in _SIMPLIFICATIONS:
        if (plain := _simplified(script, [simplify])) != script and not accept(plain):
            for index in range(len(script)):
                one = [*script[:index], *map(simplify, script[index : index + 1])]
                accept(one + script[index + 1 :])
    for index in range(len(script)):
        any(map(accept, _parts_of_batch(script, index)))
    for candidate in _renamings(script):
        if accept(candidate):
            break
    if script != before_simplifying:
        for index in reversed(range(len(script))):
            accept(_without(script, {index}))


def _kind(step: Step) -> tuple[object, ...]:
    name = params_of(step.message).get("name") if step.method == "tools/call" else None
    return type(step.message), step.method, name


def _opening(script: Script) -> set[int]:
    methods = [step.method for step in script]
    return {methods.index(method) for method in ("initialize", INITIALIZED) if method in methods}


def _guesses(script: Script, culprit: int | None) -> Iterator[Script]:
    """Most faults need only the handshake, and the last few steps before they show."""
    if not script:
        return
    everything, last = set(range(len(script))), len(script) - 1
    culprit = last if culprit is None else min(culprit, last)
    ids = [message.get("id") for message in script[culprit].members]
    cancels = {i for i in everything if i > culprit and _target(script[i]) in ids}
    windows = [{culprit} | cancels, {culprit, last} | cancels]
    # A server that takes 1 and "1" for one id mixes up their answers and their cancels.
    spellings = _ids_as_text(script[culprit])
    windows.append({culprit} | {i for i in everything if _ids_as_text(script[i]) & spellings})
    # Or else the earlier requests of its kind, their cancels, and the steps around each cancel.
    alike = {i for i in everything if _kind(script[i]) == _kind(script[culprit])}
    ids = [message.get("id") for i in alike for message in script[i].members]
    aftermath = {i + near for i in everything if _target(script[i]) in ids for near in (-1, 0, 1)}
    windows.append(alike | aftermath | {last})
    # Or whatever else concerns the same feature, such as `resources/`.
    features = [(step.method or "").partition("/")[0] for step in script]
    windows.append({i for i in everything if features[i] == features[culprit]})
    windows += [set(range(culprit - reach, culprit + reach)) | cancels for reach in (3, 10)]
    for window in windows:
        if doomed := everything - window - _opening(script):
            yield _without(script, doomed)


def _target(step: Step) -> Any:
    return params_of(step.message).get("requestId") if step.method == CANCELLED else ()


def _ids_as_text(step: Step) -> set[str]:
    ids = [_target(step), *(message.get("id") for message in step.members)]
    return {str(id) for id in ids if is_id(id)}


def _without(script: Script, doomed: set[int]) -> Script:
    """A removed step hands its wait on to the next."""
    kept, pace = [], Pace.JOINED
    for index, step in enumerate(script):
        pace = max(pace, step.pace)
        if index not in doomed:
            kept.append(evolve(step, pace=pace))
            pace = Pace.JOINED
    return kept


def _each_message(change: Callable[[Json], Json]) -> Callable[[Step], Step]:
    def simplify(step: Step) -> Step:
        if isinstance(step.message, list):
            return evolve(step, message=[change(m) for m in step.members])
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


def _without_capabilities(message: Json) -> Json:
    if META_CAPABILITIES in meta_of(message):
        return with_params(message, _meta={**meta_of(message), META_CAPABILITIES: {}})
    if "capabilities" in params_of(message):
        return with_params(message, capabilities={})
    return message


def _offering_known_version(message: Json) -> Json:
    is_unknown = params_of(message).get("protocolVersion") == UNKNOWN_VERSION
    return with_params(message, protocolVersion=HANDSHAKE_VERSIONS[-1]) if is_unknown else message


def _parts_of_batch(script: Script, index: int) -> Iterator[Script]:
    """In place of a batch: one of its members, or else a batch of that one alone."""
    for step in script[index : index + 1]:
        members = step.members if isinstance(step.message, list) else []
        for part in [*members, *([member] for member in members)]:
            yield [*script[:index], evolve(step, message=part), *script[index + 1 :]]


_SIMPLIFICATIONS: list[Callable[[Step], Step]] = [
    lambda step: evolve(step, split=False),
    lambda step: evolve(step, pace=Pace.PROMPT),
    _dropping("progressToken"),
    _dropping(META_LOG_LEVEL),
    _each_message(_without_capabilities),
    _each_message(_offering_known_version),
]


def _simplified(script: Script, simplifications: list[Callable[[Step], Step]]) -> Script:
    for simplify in simplifications:
        script = [simplify(step) for step in script]
    return script


def _renamings(script: Script) -> Iterator[Script]:
    """Number the requests from 1: all of them, or all but those of one id."""
    requests = [m for step in script for m in step.members if "method" in m and is_id(m.get("id"))]
    ids = list(dict.fromkeys(request["id"] for request in requests))
    for spared in (None, *ids):
        numbers = (number for number in range(1, len(ids) + 2) if number != spared)
        names = {old: old if old == spared else next(numbers) for old in ids}

        def rename(message: Json, names: dict[Any, Any] = names) -> Json:
            target = params_of(message).get("requestId")
            if is_id(target) and target in names:
                return with_params(message, requestId=names[target])
            if "method" in message and is_id(message.get("id")):
                return {**message, "id": names[message["id"]]}
            return message

        renamed = _simplified(script, [_each_message(rename)])
        if renamed == script:
            return
        yield renamed
