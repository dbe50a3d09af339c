"""The model's inputs as JSON-RPC messages, and back again.

The spellings here are the specification's, so nothing is imported from the library.
"""

from typing import Any

from models.graph import Input

Json = dict[str, Any]

VERSIONS = {
    "old": "2025-03-26",
    "new": "2025-11-25",
    "modern": "2026-07-28",
    "unknown": "1900-01-01",
}
CLIENT_CAPABILITIES: Json = {"roots": {}, "elicitation": {}}
SERVER_CAPABILITIES: Json = {"tools": {"listChanged": True}, "logging": {}}
IDENTITY = {"name": "model", "version": "1"}
PROGRESS = {"low": 1, "high": 2}

REQUESTS: dict[str, tuple[str, Json]] = {
    "initialize": ("initialize", {"capabilities": CLIENT_CAPABILITIES, "clientInfo": IDENTITY}),
    "ping": ("ping", {}),
    "set_level": ("logging/setLevel", {"level": "debug"}),
    "call": ("tools/call", {"name": "tool"}),
    "list": ("tools/list", {}),
    "prompts": ("prompts/list", {}),
    "prompt": ("prompts/get", {"name": "prompt"}),
    "discover": ("server/discover", {}),
    "listen": ("subscriptions/listen", {"notifications": {"toolsListChanged": True}}),
    "roots": ("roots/list", {}),
    "sample": ("sampling/createMessage", {"messages": [], "maxTokens": 1}),
    "elicit": ("elicitation/create", {"message": "?", "requestedSchema": {"type": "object"}}),
}
WITH_TOKEN = ("call", "roots")
NOTIFICATIONS = {
    "initialized": "notifications/initialized",
    "cancel": "notifications/cancelled",
    "progress": "notifications/progress",
    "log": "notifications/message",
    "changed": "notifications/tools/list_changed",
    "ack": "notifications/subscriptions/acknowledged",
}
ERROR_CODES = {"invalid": -32600, "method": -32601, "params": -32602, "version": -32022}

_IO = "io.modelcontextprotocol/"
_KINDS = {method: kind for kind, (method, _) in REQUESTS.items()}
_KINDS |= {method: kind for kind, method in NOTIFICATIONS.items()}
_VERSION_NAMES = {version: name for name, version in VERSIONS.items()}
_ERROR_NAMES = {code: name for name, code in ERROR_CODES.items()}


def write(given: Input, request_id: int, asked: Input | None = None) -> Json:
    """The message for `given`, whose name stands for `request_id`, the request `asked`."""
    if given.kind in REQUESTS:
        body = {"id": request_id, **_request(given, request_id)}
    elif given.kind == "result":
        body = {"id": request_id, "result": _result(given, request_id, asked)}
    elif given.kind == "error":
        body = {"id": request_id, "error": _error(given)}
    else:
        body = _notification(given, request_id)
    return {"jsonrpc": "2.0", **body}


def _request(given: Input, request_id: int) -> Json:
    method, params = REQUESTS[given.kind]
    if given.kind == "initialize":
        return {"method": method, "params": {**params, "protocolVersion": VERSIONS[given.detail]}}
    meta: Json = {"progressToken": request_id} if given.kind in WITH_TOKEN else {}
    if given.detail:
        meta[_IO + "protocolVersion"] = VERSIONS.get(given.detail, VERSIONS["modern"])
        meta[_IO + "clientInfo"] = IDENTITY
        if given.detail != "partial":
            meta[_IO + "clientCapabilities"] = CLIENT_CAPABILITIES
    return {"method": method, "params": {**params, "_meta": meta} if meta else params}


def _result(given: Input, request_id: int, asked: Input | None) -> Json:
    if given.detail in VERSIONS:
        # A real revision, which only this client lacks.
        version = "2025-06-18" if given.detail == "unknown" else VERSIONS[given.detail]
        return {
            "protocolVersion": version,
            "capabilities": SERVER_CAPABILITIES,
            "serverInfo": IDENTITY,
        }
    if asked is None or not asked.detail or given.detail == "bare":
        return {}
    meta: Json = {_IO + "serverInfo": IDENTITY}
    result: Json = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "_meta": meta}
    if asked.kind == "discover":
        result |= {"supportedVersions": [VERSIONS["modern"]], "capabilities": SERVER_CAPABILITIES}
    elif asked.kind == "listen":
        meta[_IO + "subscriptionId"] = request_id
    return result


def _error(given: Input) -> Json:
    if given.detail not in ("version", "disjoint"):
        return {"code": ERROR_CODES.get(given.detail, -32603), "message": "No."}
    supported = [VERSIONS["modern" if given.detail == "version" else "unknown"]]
    return {"code": ERROR_CODES["version"], "message": "No.", "data": {"supported": supported}}


def _notification(given: Input, request_id: int) -> Json:
    method = NOTIFICATIONS["changed" if given.kind == "event" else given.kind]
    subscription = {"_meta": {_IO + "subscriptionId": request_id}}
    params: Json = {}
    match given.kind:
        case "cancel":
            params = {"requestId": request_id}
        case "progress":
            params = {"progressToken": request_id, "progress": PROGRESS[given.detail]}
        case "log":
            params = {"level": "info", "data": "Something happened."}
        case "changed" if given.detail:
            method = f"notifications/{given.detail}/list_changed"
        case "ack":
            params = {**REQUESTS["listen"][1], **subscription}
        case "event":
            params = subscription
    return {"method": method, "params": params}


def read(message: Json) -> tuple[str, str, int | None]:
    """The kind and the detail of `message`, and the id of the request that it is or names."""
    if "error" in message:
        return "error", _ERROR_NAMES.get(message["error"]["code"], ""), message.get("id")
    if "result" in message:
        result = message["result"]
        detail = _VERSION_NAMES.get(result.get("protocolVersion"), "")
        return "result", "nothing" if result.get("prompts") == [] else detail, message["id"]
    kind, params = _KINDS[message["method"]], message.get("params", {})
    meta = params.get("_meta", {})
    if "id" in message:
        version = params.get("protocolVersion") or meta.get(_IO + "protocolVersion")
        return kind, _VERSION_NAMES.get(version, ""), message["id"]
    if kind == "progress":
        detail = next(name for name, value in PROGRESS.items() if value == params["progress"])
        return kind, detail, params["progressToken"]
    subscription = meta.get(_IO + "subscriptionId")
    if kind == "changed" and subscription is not None:
        kind = "event"
    return kind, "", params.get("requestId", subscription)
