"""The lifecycle of both eras, and the way from a message to its handler."""

import asyncio
import os
import traceback

import catalog
import messages
import tools
from faults import planted
from messages import LEGACY, LEVELS, MODERN, RpcError, require
from peers import PEERS, Call

IDENTITY = {"name": "blind", "version": "1.0.0"}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "resources": {"subscribe": True},
    "prompts": {},
    "logging": {},
}


async def initialize(call):
    peer, params = call.peer, call.params
    if peer.version:
        raise RpcError(messages.INVALID_REQUEST, "Already initialized")
    offered = params.get("protocolVersion")
    require(isinstance(offered, str), "protocolVersion must be a string")
    require(isinstance(params.get("capabilities"), dict), "capabilities must be an object")
    require(isinstance(params.get("clientInfo"), dict), "clientInfo must be an object")
    peer.version = offered if offered in LEGACY or planted("any-version-echoed") else LEGACY[-1]
    peer.capabilities = params["capabilities"]
    return {"protocolVersion": peer.version, "capabilities": CAPABILITIES, "serverInfo": IDENTITY}


async def ping(call):
    return {}


async def set_level(call):
    require(call.params.get("level") in LEVELS, "Unknown log level")
    call.peer.log_level = call.params["level"]
    return {}


async def subscribe(call):
    call.peer.subscribed.add(catalog.known_uri(call))
    return {}


async def unsubscribe(call):
    require(isinstance(call.params.get("uri"), str), "uri must be a string")
    for peer in PEERS if planted("unsubscribe-hits-all-sessions") else [call.peer]:
        peer.subscribed.discard(call.params["uri"])
    return {}


async def discover(call):
    return {"supportedVersions": [MODERN], "capabilities": CAPABILITIES}


async def listen(call):
    wanted = call.params.get("notifications")
    require(isinstance(wanted, dict), "notifications must be an object")
    uris = wanted.get("resourceSubscriptions", [])
    require(isinstance(uris, list), "resourceSubscriptions must be an array")
    require(all(isinstance(uri, str) for uri in uris), "A resource URI must be a string")
    call.filter = {}
    if wanted.get("toolsListChanged") is True:
        call.filter["toolsListChanged"] = True
    if known := [uri for uri in uris if uri in catalog.RESOURCES]:
        call.filter["resourceSubscriptions"] = known
    params = {"_meta": {messages.SUBSCRIPTION_ID: call.id}, "notifications": call.filter}
    call.send(messages.notification("subscriptions/acknowledged", params))
    await asyncio.Event().wait()


SHARED_METHODS = {
    "tools/list": tools.list_tools,
    "tools/call": tools.call_tool,
    "resources/list": catalog.list_resources,
    "resources/templates/list": catalog.list_templates,
    "resources/read": catalog.read_resource,
    "prompts/list": catalog.list_prompts,
    "prompts/get": catalog.get_prompt,
}
LEGACY_METHODS = SHARED_METHODS | {
    "initialize": initialize,
    "ping": ping,
    "logging/setLevel": set_level,
    "resources/subscribe": subscribe,
    "resources/unsubscribe": unsubscribe,
}
MODERN_METHODS = SHARED_METHODS | {"server/discover": discover, "subscriptions/listen": listen}


def unsupported_version(requested):
    data = {"supported": [MODERN], "requested": requested}
    return RpcError(messages.UNSUPPORTED_VERSION, "Unsupported protocol version", data)


def check_modern_meta(meta):
    require(isinstance(meta.get(messages.VERSION), str), f"_meta needs {messages.VERSION}")
    if meta[messages.VERSION] != MODERN:
        raise unsupported_version(meta[messages.VERSION])
    capabilities = meta.get(messages.CLIENT_CAPABILITIES)
    require(isinstance(capabilities, dict), f"_meta needs {messages.CLIENT_CAPABILITIES}")
    require(meta.get(messages.LOG_LEVEL, "info") in LEVELS, "Unknown log level")


def modern_result(call, result):
    meta = {messages.SERVER_INFO: IDENTITY, **result.get("_meta", {})}
    result = {"resultType": "complete", **result, "_meta": meta}
    cacheable = call.method.endswith(("/list", "/read", "/discover"))
    if cacheable and not (planted("later-pages-lack-cache-hints") and "cursor" in call.params):
        result |= {"ttlMs": 0, "cacheScope": "public"}
    return result


async def result_of(call):
    if call.modern:
        check_modern_meta(call.meta)
        call.capabilities = call.meta[messages.CLIENT_CAPABILITIES]
        call.requested_log_level = call.meta.get(messages.LOG_LEVEL)
        if planted("log-level-sticks"):
            call.requested_log_level = (
                call.requested_log_level or call.peer.last_requested_log_level
            )
            call.peer.last_requested_log_level = call.requested_log_level
    handler = (MODERN_METHODS if call.modern else LEGACY_METHODS).get(call.method)
    if handler is None:
        raise RpcError(messages.METHOD_NOT_FOUND, "Method not found")
    require(isinstance(call.request.get("params", {}), dict), "params must be an object")
    result = await handler(call)
    return modern_result(call, result) if call.modern else result


async def answer(call):
    try:
        response = {"jsonrpc": "2.0", "id": call.id, "result": await result_of(call)}
    except RpcError as error:
        response = error.response(call.id)
    except Exception:
        traceback.print_exc()
        response = RpcError(messages.INTERNAL_ERROR, "Internal error").response(call.id)
    if not call.cancelled:
        del call.peer.calls[call.id]
        if planted("late-cancel-crashes"):
            call.peer.answered.add(call.id)
    call.send(response)


def start(peer, request, modern, deliver):
    """Begin to answer a request; every message that belongs to it goes to `deliver`."""
    if request["id"] in peer.calls:
        raise RpcError(messages.INVALID_REQUEST, "The id is in use", request_id=request["id"])
    call = peer.calls[request["id"]] = Call(peer, request, modern, deliver)
    call.task = asyncio.create_task(answer(call))
    return call


def accept(peer, message):
    """Take a notification or a response. Unknown and late ones are ignored."""
    method = message.get("method")
    if method is None and messages.is_id(message.get("id")):
        question = peer.questions.get(message["id"])
        if question and not question.done():
            question.set_result(message.get("result"))
    elif method == "notifications/initialized":
        peer.initialized = peer.version is not None
    elif method == "notifications/cancelled":
        target = messages.params_of(message).get("requestId")
        if not messages.is_id(target):
            return
        if target in peer.calls:
            peer.calls[target].cancel()
        elif planted("late-cancel-crashes") and target in peer.answered:
            os.write(2, b"AssertionError: request already answered\n")
            os._exit(1)
