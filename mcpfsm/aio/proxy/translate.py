"""One era's messages in the other's form. The dispatchers add what their own era requires."""

import json
from contextlib import suppress
from typing import Self

from attrs import Factory, field, frozen

from ...core.methods import MAY_NEED_INPUT
from ...core.vocabulary import (
    HANDSHAKE_VERSIONS,
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_SERVER_INFO,
    META_SUBSCRIPTION,
    META_VERSION,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    MODERN,
    RESOURCE_NOT_FOUND,
    TASKS_EXTENSION,
    TASKS_VERSION,
    UNSUPPORTED_VERSION,
    URL_ELICITATION_REQUIRED,
    Json,
    is_reserved_code,
    member,
    with_meta,
)
from ..errors import RpcError
from ..server.call import Call

_LISTS = ("tools/list", "prompts/list", "resources/list")
_URL_QUESTION = "mcpfsm-url-"
_MODERN_RESULT_KEYS = ("resultType", "ttlMs", "cacheScope", "inputRequests", "requestState")


@frozen
class Identity:
    """The host that the proxy speaks for on a connection. By default, none."""

    version: str = MODERN
    capabilities: Json = Factory(dict)
    info: Json = field(factory=dict, eq=False)

    @classmethod
    def in_first_message(cls, message: object) -> Self:
        """What a host is going to agree on, as far as its first message tells."""
        params = member(message, "params") if isinstance(message, dict) else {}
        if (version := params.get("protocolVersion")) is not None:
            version = version if version in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            return cls(version, member(params, "capabilities"), member(params, "clientInfo"))
        meta = member(params, "_meta")
        return cls.of_request(member(meta, META_CAPABILITIES), member(meta, META_CLIENT_INFO))

    @classmethod
    def of_request(cls, capabilities: Json, info: Json) -> Self:
        """Hosts declare the tasks extension on some requests only, and no old server can use it."""
        extensions = without(member(capabilities, "extensions"), TASKS_EXTENSION)
        rest = without(capabilities, "extensions")
        return cls(MODERN, {**rest, "extensions": extensions} if extensions else rest, info)


def without(holder: Json, *keys: str) -> Json:
    return {key: value for key, value in holder.items() if key not in keys}


def without_meta(holder: Json, *keys: str) -> Json:
    if "_meta" not in holder:
        return holder
    meta = without(member(holder, "_meta"), *keys)
    return {**holder, "_meta": meta} if meta else without(holder, "_meta")


def without_envelope(params: Json) -> Json:
    return without_meta(params, META_VERSION, META_CAPABILITIES, META_CLIENT_INFO, META_LOG_LEVEL)


def replacing_meta(holder: Json, key: str, value: object) -> Json:
    return {**holder, "_meta": {**member(holder, "_meta"), key: value}}


def params_for_server(call: Call, is_modern_server: bool, log_level: str | None) -> Json:
    """`log_level` is what a handshake-era host has set, which a new server needs each time."""
    if call.version < TASKS_VERSION and not is_modern_server and "task" in call.params:
        return without(call.params, "task")  # The server may speak a revision that acts on it.
    if (call.version == MODERN) == is_modern_server:
        return call.params
    if not is_modern_server:
        if call.method in MAY_NEED_INPUT and call.params.get("requestState") is not None:
            cause = "The requestState was not issued for this request. Start the call again."
            raise RpcError(INVALID_PARAMS, cause)  # An old server would run the call from the top.
        # An old server would act on `task`, which means nothing in the host's revision.
        return without_envelope(without(call.params, "inputResponses", "requestState", "task"))
    meta = {META_CLIENT_INFO: call.client_info, META_LOG_LEVEL: log_level or "info"}
    return with_meta(call.params, meta)


def result_for_host(call: Call, is_modern_server: bool, result: Json) -> Json:
    if (call.version == MODERN) == is_modern_server:
        return naming_request(call, result) if is_modern_server else result
    result = without_meta(without(result, *_MODERN_RESULT_KEYS), META_SERVER_INFO)
    if not is_modern_server:
        return result
    # Before 2026-07-28, structured output is an object. A host would reject all of this result.
    if call.method == "tools/call" and not isinstance(result.get("structuredContent", {}), dict):
        result["content"] = _with_text_of(result.pop("structuredContent"), result.get("content"))
    if call.method == "tools/list" and isinstance(result.get("tools"), list):
        result["tools"] = [_tool_for_old_host(tool) for tool in result["tools"]]
    return result


def naming_request(call: Call, body: Json) -> Json:
    """What belongs to an open-ended request names it by its id, which the host chose otherwise."""
    is_named = META_SUBSCRIPTION in member(body, "_meta")
    return replacing_meta(body, META_SUBSCRIPTION, call.id) if is_named else body


def _with_text_of(value: object, content: object) -> list[object]:
    blocks = content if isinstance(content, list) else []
    for block in blocks:
        with suppress(TypeError, KeyError, ValueError, RecursionError):
            if block["text"] == value or json.loads(block["text"]) == value:
                return blocks
    return [*blocks, {"type": "text", "text": json.dumps(value, ensure_ascii=False)}]


def _tool_for_old_host(tool: object) -> object:
    """Its output has to be an object, and so has the schema of each property."""
    if not isinstance(tool, dict):
        return tool
    if member(tool, "outputSchema").get("type") != "object":
        tool.pop("outputSchema", None)
    for key in ("inputSchema", "outputSchema"):
        properties = member(member(tool, key), "properties")
        for name, schema in properties.items():
            if isinstance(schema, bool):
                properties[name] = {} if schema else {"not": {}}
    return tool


def outcome_of_error(call: Call, is_modern_server: bool, error: RpcError) -> Json:
    """Raise the server's error as the host has to see it, or return the result that it means."""
    code, data = error.code, error.data if isinstance(error.data, dict) else {}
    if code == METHOD_NOT_FOUND and call.method in _LISTS:
        # The host was told of this capability, so it may not get this error for the list.
        return {call.method.partition("/")[0]: []}
    if call.version == MODERN:
        if code == URL_ELICITATION_REQUIRED and call.method in MAY_NEED_INPUT:
            return _asking_to_visit(call, error, data.get("elicitations"))
        is_about_capabilities = code == MISSING_CAPABILITY and "requiredCapabilities" in data
        is_reserved = is_reserved_code(code) or UNSUPPORTED_VERSION <= code <= HEADER_MISMATCH
        if is_reserved and code != RESOURCE_NOT_FOUND and not is_about_capabilities:
            raise _under_another_code(error)
    elif is_modern_server and code in (HEADER_MISMATCH, UNSUPPORTED_VERSION):
        raise _under_another_code(error)
    elif is_modern_server and code == INVALID_PARAMS and call.method == "resources/read":
        # 2026-07-28 has one code for bad params and for an unknown resource.
        code = RESOURCE_NOT_FOUND if isinstance(call.params.get("uri"), str) else code
    # A new error, since this frame holds the old one, whose traceback would then hold this frame.
    raise RpcError(code, error.message, error.data)


def _under_another_code(error: RpcError) -> RpcError:
    message = f"{error.message} (The server's error code, {error.code}, cannot be passed on.)"
    return RpcError(INTERNAL_ERROR, message, error.data)


def _asking_to_visit(call: Call, error: RpcError, elicitations: object) -> Json:
    """The server has ended the call, and wants it made again once the user has been to a URL."""
    if not isinstance(elicitations, list) or not elicitations:
        raise _under_another_code(error)
    if "url" not in member(call.client_capabilities, "elicitation"):
        required: Json = {"requiredCapabilities": {"elicitation": {"url": {}}}}
        raise RpcError(MISSING_CAPABILITY, error.message, required)
    answers = member(call.params, "inputResponses")
    for name in answers:
        if name.startswith(_URL_QUESTION) and member(answers, name).get("action") != "accept":
            raise RpcError(INTERNAL_ERROR, f"{error.message} The user did not agree to that.")
    questions = {
        f"{_URL_QUESTION}{number}": question_for_new_host("elicitation/create", params)
        for number, params in enumerate(elicitations)
        if isinstance(params, dict)
    }
    return {"resultType": "input_required", "inputRequests": questions}


def question_for_new_host(method: str, params: Json) -> Json:
    params = without_meta(without(params, "elicitationId"), "progressToken")
    return {"method": method, "params": params}
