"""One era's messages in the other's form. The dispatchers add what their own era requires."""

import secrets

from ...core.vocabulary import (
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
    Json,
    is_reserved_code,
    member,
    with_meta,
)
from ..errors import RpcError
from ..server.call import Call

MAY_ASK = ("tools/call", "prompts/get", "resources/read")
QUESTIONS = ("elicitation/create", "sampling/createMessage", "roots/list")
_LISTS = ("tools/list", "prompts/list", "resources/list")
_URL_ELICITATION_REQUIRED = -32042
_URL_QUESTION = "mcpfsm-url-"
_MODERN_REQUEST_META = (META_VERSION, META_CAPABILITIES, META_CLIENT_INFO, META_LOG_LEVEL)
_MODERN_RESULT_KEYS = ("resultType", "ttlMs", "cacheScope", "inputRequests", "requestState")


def without(holder: Json, *keys: str) -> Json:
    return {key: value for key, value in holder.items() if key not in keys}


def without_meta(holder: Json, *keys: str) -> Json:
    if "_meta" not in holder:
        return holder
    meta = without(member(holder, "_meta"), *keys)
    return {**holder, "_meta": meta} if meta else without(holder, "_meta")


def params_for_server(call: Call, is_modern_server: bool, log_level: str) -> Json:
    """`log_level` is what a handshake-era host has set, which a new server needs each time."""
    if call.version < TASKS_VERSION and not is_modern_server and "task" in call.params:
        return without(call.params, "task")  # The server may speak a revision that acts on it.
    if (call.version == MODERN) == is_modern_server:
        return call.params
    if not is_modern_server:
        # An old server would act on `task`, which means nothing in the host's revision.
        params = without(call.params, "inputResponses", "requestState", "task")
        return without_meta(params, *_MODERN_REQUEST_META)
    return with_meta(call.params, {META_CLIENT_INFO: call.client_info, META_LOG_LEVEL: log_level})


def lacks_tasks(capabilities: Json) -> bool:
    return TASKS_EXTENSION not in member(capabilities, "extensions")


def is_demand_for_tasks(error: RpcError) -> bool:
    """Whether a 2026-07-28 server has refused to run a tool as anything but a task."""
    data = error.data if isinstance(error.data, dict) else {}
    return error.code == MISSING_CAPABILITY and not lacks_tasks(
        member(data, "requiredCapabilities")
    )


def declaring_tasks(call: Call, params: Json) -> Json:
    extensions = {**member(call.client_capabilities, "extensions"), TASKS_EXTENSION: {}}
    capabilities = {**call.client_capabilities, "extensions": extensions}
    return {**params, "_meta": {**member(params, "_meta"), META_CAPABILITIES: capabilities}}


def result_for_host(call: Call, is_modern_server: bool, result: Json) -> Json:
    if (call.version == MODERN) == is_modern_server:
        return result
    result = without_meta(without(result, *_MODERN_RESULT_KEYS), META_SERVER_INFO)
    if not is_modern_server:
        return result
    # Before 2026-07-28, structured output is an object. A host would reject all of this result.
    if call.method == "tools/call" and not isinstance(result.get("structuredContent", {}), dict):
        del result["structuredContent"]
    if call.method == "tools/list" and isinstance(result.get("tools"), list):
        result["tools"] = [_with_object_output_only(tool) for tool in result["tools"]]
    return result


def _with_object_output_only(tool: object) -> object:
    if isinstance(tool, dict) and member(tool, "outputSchema").get("type") != "object":
        return without(tool, "outputSchema")
    return tool


def outcome_of_error(call: Call, is_modern_server: bool, error: RpcError) -> Json:
    """Raise the server's error as the host has to see it, or return the result that it means."""
    code, data = error.code, error.data if isinstance(error.data, dict) else {}
    if code == METHOD_NOT_FOUND and call.method in _LISTS:
        # The host was told of this capability, so it may not get this error for the list.
        return {call.method.partition("/")[0]: []}
    if call.version == MODERN:
        if code == _URL_ELICITATION_REQUIRED and call.method in MAY_ASK:
            return _asking_to_visit(call, error, data.get("elicitations"))
        is_about_capabilities = code == MISSING_CAPABILITY and "requiredCapabilities" in data
        is_reserved = is_reserved_code(code) or UNSUPPORTED_VERSION <= code <= HEADER_MISMATCH
        if is_reserved and code != RESOURCE_NOT_FOUND and not is_about_capabilities:
            raise _under_another_code(error)
    elif is_modern_server and code in (HEADER_MISMATCH, UNSUPPORTED_VERSION):
        raise _under_another_code(error)
    elif is_modern_server and code == INVALID_PARAMS and _is_valid_read(call):
        raise RpcError(RESOURCE_NOT_FOUND, error.message, error.data)
    raise error


def _is_valid_read(call: Call) -> bool:
    """2026-07-28 has one code for bad params and for an unknown resource."""
    return call.method == "resources/read" and isinstance(call.params.get("uri"), str)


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


def question_for_old_host(method: str, params: Json) -> Json:
    if method == "elicitation/create" and params.get("mode") == "url":
        return {"elicitationId": secrets.token_hex(16), **params}
    return params


def change_for_host(params: Json) -> Json | None:
    """Without the id of the proxy's own listen."""
    return without_meta(params, META_SUBSCRIPTION) or None


def notification_for_server(params: Json) -> Json | None:
    return without_meta(params, *_MODERN_REQUEST_META) or None
