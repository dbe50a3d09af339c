"""The protocol's fixed words: sides, revisions, `_meta` keys, log levels and error codes."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any, TypeAlias, TypeGuard

Json: TypeAlias = dict[str, Any]
RequestId: TypeAlias = int | str


class Side(StrEnum):
    """One end of a connection."""

    CLIENT = "client"
    SERVER = "server"


CLIENT, SERVER = Side.CLIENT, Side.SERVER
PEER: Mapping[Side, Side] = {CLIENT: SERVER, SERVER: CLIENT}

#: The revisions that have no handshake. Ask whether one is `in` these, and never compare it with
#: `MODERN`, which is only the newest: the one that we send.
MODERN_VERSIONS = ("2026-07-28",)
MODERN = MODERN_VERSIONS[-1]
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
VERSIONS = (*HANDSHAKE_VERSIONS, *MODERN_VERSIONS)
BATCHING_VERSION = "2025-03-26"
TASKS_VERSION = "2025-11-25"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
META_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
META_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
META_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
#: Our own, on the tool error for a call that a workflow refuses.
META_WORKFLOW = "mcpfsm/workflow"
META_RELATED_TASK = "io.modelcontextprotocol/related-task"

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
URL_ELICITATION_REQUIRED = -32042
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022


def since(version: str) -> tuple[str, ...]:
    """`version` and every later revision."""
    return VERSIONS[VERSIONS.index(version) :]


def modern_among(versions: Collection[object]) -> list[str]:
    """The revisions in `versions` that have no handshake, oldest first."""
    return [version for version in MODERN_VERSIONS if version in versions]


def never_published(version: str) -> bool:
    """Whether no server can support `version`. A later date may be a revision new to us."""
    # The TypeScript SDK still speaks the 2024-10-07 draft.
    if version in VERSIONS or version == "2024-10-07":
        return False
    return version < MODERN or not version[:4].isdigit()


def is_reserved_code(code: int) -> bool:
    """Whether 2026-07-28 forbids this error code: it is retired, or kept for later revisions."""
    return code == RESOURCE_NOT_FOUND or -32099 <= code < UNSUPPORTED_VERSION


def is_integer(value: object) -> TypeGuard[float]:
    """To JSON, `1.0` is an integer and `true` is not."""
    return type(value) is int or (type(value) is float and value.is_integer())


def is_id(value: object) -> TypeGuard[RequestId]:
    """Whether `value` can be a request id or a progress token."""
    return type(value) is int or type(value) is str or is_integer(value)


def reaches(level: object, threshold: object) -> bool:
    """Whether both are log levels, and `level` is at least as severe as `threshold`."""
    return threshold in LOG_LEVELS and level in LOG_LEVELS[LOG_LEVELS.index(threshold) :]


def modern_error(error: Json) -> Json:
    """2026-07-28 has retired the code for a resource that is not found."""
    return {**error, "code": INVALID_PARAMS} if error["code"] == RESOURCE_NOT_FOUND else error


def member(holder: Json, key: str) -> Json:
    """The object at `key`, or an empty one where a peer put none or something else."""
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def with_meta(params: Json | None, meta: Json) -> Json:
    """A copy of `params` with `meta` added to its `_meta`. What was there already wins."""
    if not params:
        return {"_meta": meta}
    return {**params, "_meta": {**meta, **member(params, "_meta")}}
