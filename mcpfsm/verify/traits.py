"""What is notable about a step, so that one fault can be recognised in many scripts."""

from collections.abc import Sequence

from ..core.vocabulary import META_LOG_LEVEL, META_VERSION, Json, is_id, never_published
from .dealings import Dealings
from .steps import CANCELLED, INITIALIZED, Pace, Step, is_modern, meta_of, params_of

Traits = frozenset[str]
_HANDSHAKE = (Traits({"initialize"}), Traits({INITIALIZED}))


def is_plain(request_id: object) -> bool:
    return type(request_id) is int and 0 < request_id < 100_000


def traits_of(step: Step, dealings: Dealings) -> Traits:
    traits: set[str] = set()
    if not isinstance(step.message, dict):
        traits.add(type(step.message).__name__)
    if step.pace < Pace.PROMPT:
        traits.add("hurried")
    if step.split:
        traits.add("split")
    if step.twist:
        traits.add(step.twist)
    for message in () if isinstance(step.message, list) else step.members:
        traits |= _traits_of_message(message, dealings)
    return Traits(traits)


def _traits_of_message(message: Json, dealings: Dealings) -> set[str]:
    if "method" not in message:
        return {"refusal" if "error" in message else "reply"}
    method, params, meta = str(message["method"]), params_of(message), meta_of(message)
    traits = {method, *(meta.keys() & {"progressToken", META_LOG_LEVEL})}
    version = meta.get(META_VERSION, params.get("protocolVersion"))
    if isinstance(version, str) and never_published(version):
        traits.add("unknown version")
    if is_modern(message):
        traits.add("modern")
    if method == "tools/call":
        traits.add(f"tool {params.get('name')}")
    if "id" in message and not is_plain(message["id"]):
        traits.add(f"id {message['id']!r}")
    if is_id(message.get("id")) and any(asked.id == message["id"] for asked in dealings.asked):
        traits.add("id again")
    if method == CANCELLED:
        named = [asked for asked in dealings.asked if asked.id == params.get("requestId")]
        traits.add("unknown" if not named else "open" if named[-1] in dealings.open else "ended")
    return traits


def pattern_of(traits: Sequence[Traits]) -> list[Traits]:
    """A shrunk script without its plain handshake, which nearly every script has."""
    pattern = list(traits)
    for plain in _HANDSHAKE:
        if plain in pattern:
            pattern.remove(plain)
    return pattern


def generalise(first: Sequence[Traits], second: Sequence[Traits]) -> list[Traits] | None:
    """What two patterns of one fault share, if they share something at each step."""
    shared = [a & b for a, b in zip(first, second, strict=False)]
    is_telling = len(first) == len(second) and all(in_either_era(shared))
    return shared if is_telling else None


def in_either_era(pattern: Sequence[Traits]) -> list[Traits]:
    return [traits - {"modern"} for traits in pattern]


def contains(traits: Sequence[Traits], pattern: Sequence[Traits]) -> bool:
    """Whether the script has steps like the pattern's, in the same order."""
    rest = iter(pattern_of(traits))
    return all(any(wanted <= step for step in rest) for wanted in pattern)
