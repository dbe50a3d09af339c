"""Reading JSON-RPC messages as plain dicts, whatever a peer has put in them."""

import hashlib
import json

from ..core import parse
from ..core.vocabulary import META_VERSION, MODERN, MODERN_VERSIONS, Json, member

CANCELLED, INITIALIZED = "notifications/cancelled", "notifications/initialized"
DISCOVER, LISTEN, LOG = "server/discover", "subscriptions/listen", "notifications/message"
OPENING_METHODS = ("initialize", DISCOVER)
#: The requests that ask for nothing in particular, one for each era.
PLAIN_REQUESTS = ("ping", DISCOVER)
#: The requests that change which notifications a session gets.
SWITCHES = ("resources/subscribe", "resources/unsubscribe", "logging/setLevel")

# Values that no peer can know. A verifier sends them to see how they are refused.
UNKNOWN_VERSION, FUTURE_VERSION = "1999-01-01", "9999-01-01"
UNKNOWN_METHOD, UNKNOWN_CURSOR, UNKNOWN_TASK = "mcpfsm/unknown", "no-such-cursor", "no-such-task"


def members_of(value: object) -> list[Json]:
    """The objects in a batch, or the one object that is a message."""
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict)]


def params_of(message: Json) -> Json:
    return member(message, "params")


def meta_of(message: Json) -> Json:
    return member(params_of(message), "_meta")


def with_params(message: Json, **changes: object) -> Json:
    return {**message, "params": {**params_of(message), **changes}}


def is_modern(message: Json) -> bool:
    return parse.is_modern(message.get("method"), meta_of(message))


def names_unknown_version(request: Json) -> bool:
    return bool(meta_of(request).get(META_VERSION, MODERN) not in MODERN_VERSIONS)


def digest(value: object) -> str:
    """Equal for equal JSON. A trace keeps this of what was said on other connections."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def work_of(method: object, params: Json) -> str:
    """What two requests have in common if they ask for the same work, as a retry does."""
    return digest([method, *(params.get(key) for key in ("name", "arguments", "uri", "cursor"))])
