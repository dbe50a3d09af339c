"""JSON-RPC messages and the protocol's constants."""

import json

LEGACY = ("2025-06-18", "2025-11-25")
MODERN = "2026-07-28"
LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

MAX_MESSAGE_BYTES = 32 * 1024 * 1024


class RpcError(Exception):
    def __init__(self, code, message, data=None, request_id=None):
        self.error = {"code": code, "message": message}
        if data is not None:
            self.error["data"] = data
        self.request_id = request_id

    def response(self, request_id=None):
        request_id = self.request_id if request_id is None else request_id
        identity = {} if request_id is None else {"id": request_id}
        return {"jsonrpc": "2.0", **identity, "error": self.error}


def require(condition, message):
    if not condition:
        raise RpcError(INVALID_PARAMS, message)


def is_id(value):
    return type(value) in (str, int)


def is_request(message):
    return "method" in message and "id" in message


def notification(method, params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def params_of(message):
    params = message.get("params")
    return params if isinstance(params, dict) else {}


def meta_of(message):
    meta = params_of(message).get("_meta")
    return meta if isinstance(meta, dict) else {}


def has_modern_meta(message):
    return VERSION in meta_of(message) or CLIENT_CAPABILITIES in meta_of(message)


def encode(message):
    # A lone surrogate has no UTF-8 form; backslashreplace writes its JSON escape.
    return json.dumps(message, ensure_ascii=False).encode("utf-8", "backslashreplace")


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


def decode(data):
    try:
        message = json.loads(data.decode(), parse_constant=refuse_constant)
    except (ValueError, RecursionError):
        raise RpcError(PARSE_ERROR, "Parse error") from None
    if not isinstance(message, dict):
        raise RpcError(INVALID_REQUEST, "A message is one JSON object")
    readable_id = message["id"] if is_id(message.get("id")) else None
    if "method" in message:
        valid = isinstance(message["method"], str)
        valid = valid and ("id" not in message or readable_id is not None)
    else:
        valid = "result" in message or "error" in message
    if not valid or message.get("jsonrpc") != "2.0":
        raise RpcError(INVALID_REQUEST, "Invalid request", request_id=readable_id)
    return message
