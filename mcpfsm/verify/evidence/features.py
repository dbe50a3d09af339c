"""What is notable about a step, so that one fault can be recognised in many scripts.

A shrunk script becomes a pattern: the features of each of its steps. Any longer script that has
steps with those features, in that order, is taken to contain the same fault.
"""

from collections.abc import Sequence
from typing import TypeAlias

from ...core.vocabulary import META_LOG_LEVEL, META_VERSION, Json, never_published
from ...monitor.messages import INITIALIZED, PLAIN_REQUESTS, is_modern, meta_of, params_of
from ...monitor.steps import JsonLayout, Pace, Step

Features: TypeAlias = frozenset[str]
Pattern: TypeAlias = list[Features]

_MODERN = "modern"
_HANDSHAKE = (frozenset({"initialize"}), frozenset({INITIALIZED}))


def features_of(step: Step) -> Features:
    """Those that the step has by itself. A player adds those that depend on earlier steps."""
    flags = {
        "hurried": step.pace < Pace.PROMPT,
        "split": step.split,
        "padded": step.padding,
        "withholding": step.withholds_replies,
        "read late": step.delays_reading,
        step.layout.value: step.layout is not JsonLayout.COMPACT,
        str(step.header_mistake): step.header_mistake,
        str(step.disruption): step.disruption,
        "another client": step.client,
    }
    features = {name for name, is_set in flags.items() if is_set}
    features.update(f"{key} {value}" for key, value in step.extra.items())
    if isinstance(step.message, dict):
        features |= _features_of_message(step.message)
    elif isinstance(step.message, str):
        features.add(f"text {step.message[:10]}")
    else:
        features.add("end" if step.message is None else "batch" if step.message else "empty batch")
    return frozenset(features)


def _features_of_message(message: Json) -> set[str]:
    if "method" not in message:
        return {"refusal" if "error" in message else "reply"}
    method, params, meta = str(message["method"]), params_of(message), meta_of(message)
    features = {method, *(meta.keys() & {"progressToken", META_LOG_LEVEL})}
    features |= params.keys() & {"cursor", "inputResponses", "task"}
    version = meta.get(META_VERSION, params.get("protocolVersion"))
    if isinstance(version, str) and never_published(version):
        features.add("unknown version")
    if is_modern(message):
        features.add(_MODERN)
    if method == "tools/call":
        features.add(f"tool {params.get('name')}")
    request_id = message.get("id", 1)
    if not (type(request_id) is int and 0 < request_id < 100_000):
        features.add(f"id {request_id!r:.20}")
    return features


def pattern_of(features: Sequence[Features]) -> Pattern:
    """A shrunk script's features, without what nearly every script has.

    That is the plain handshake, and the method of a plain request that is notable for something
    else: if a ping with the id 0 is lost, any request with that id is.
    """
    pattern = list(features)
    for plain in _HANDSHAKE:
        if plain in pattern:
            pattern.remove(plain)
    general = (each.difference(PLAIN_REQUESTS) for each in pattern)
    return [a if a - {_MODERN} else b for a, b in zip(general, pattern, strict=True)]


def in_either_era(pattern: Pattern) -> Pattern:
    return [features - {_MODERN} for features in pattern]


def contains(features: Sequence[Features], pattern: Sequence[Features]) -> bool:
    """Whether a script has steps like the pattern's, in the same order."""
    rest = iter(features)
    return all(any(wanted <= step for step in rest) for wanted in pattern)
