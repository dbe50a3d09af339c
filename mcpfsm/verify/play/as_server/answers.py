"""What our server offers, and its plain answer to each request."""

from collections.abc import Mapping

from ....core.methods import ACKNOWLEDGED, CACHEABLE, LISTEN_FILTERS, METHODS, declares
from ....core.vocabulary import (
    HANDSHAKE_VERSIONS,
    INVALID_PARAMS,
    META_SERVER_INFO,
    META_SUBSCRIPTION,
    META_VERSION,
    METHOD_NOT_FOUND,
    MODERN,
    MODERN_VERSIONS,
    SERVER,
    UNSUPPORTED_VERSION,
    Json,
    member,
)
from ....monitor.messages import DISCOVER
from ...messages import IDENTITY, notification
from .held import HeldRequest

RESOURCE = "mcpfsm://note"
#: Opaque, and spoilt by a client that trims, decodes or parses it.
CURSOR = " 2/+=%41 é"
CAPABILITIES: Json = {
    "tools": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "prompts": {"listChanged": True},
    "logging": {},
    "completions": {},
}


def _tool(name: str, description: str, /, **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties}
    return {"name": name, "description": description, "inputSchema": schema}


_NUMBER, _TEXT = {"type": "number"}, {"type": "string"}
_FIXED_RESULTS: Mapping[str, Json] = {
    "tools/list": {
        "tools": [
            _tool("echo", "Returns its text.", text=_TEXT),
            _tool("add", "Returns the sum of a and b.", a=_NUMBER, b=_NUMBER),
            _tool("greet", "Greets somebody.", name={**_TEXT, "x-mcp-header": "Greeted"}),
        ]
    },
    "resources/list": {"resources": [{"uri": RESOURCE, "name": "note", "mimeType": "text/plain"}]},
    "resources/templates/list": {"resourceTemplates": []},
    "prompts/list": {"prompts": [{"name": "hello", "description": "Says hello."}]},
    "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": "Hello."}}]},
    "completion/complete": {"completion": {"values": []}},
    **{name: {} for name in ("ping", "logging/setLevel")},
    **{name: {} for name in ("resources/subscribe", "resources/unsubscribe")},
}


class Answers:
    """`results` are the user's, under "METHOD", or "METHOD NAME" for one tool, prompt or URI."""

    def __init__(self, results: Mapping[str, Json]) -> None:
        self._results = results

    def plain(self, request: HeldRequest) -> Json:
        """The response of a server that speaks every revision, and keeps to what it declared."""
        asked = request.seen.meta.get(META_VERSION)
        if request.is_modern and isinstance(asked, str) and asked not in MODERN_VERSIONS:
            return version_refusal(request, list(MODERN_VERSIONS))
        if "cursor" in request.params and self._is_foreign(request.params["cursor"], request):
            return error(request, INVALID_PARAMS, "No such cursor was given out.")
        result = self.result_for(request) if _is_declared(request) else None
        if result is None:
            return error(request, METHOD_NOT_FOUND, "Method not found")
        return response(request, result)

    def result_for(self, request: HeldRequest) -> Json | None:
        method, params = request.method, request.params
        keys = f"{method} {params.get('name', params.get('uri'))}", method
        given = next((self._results[key] for key in keys if key in self._results), None)
        if method == "initialize":
            offered = params.get("protocolVersion")
            version = offered if offered in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            usual = {
                "protocolVersion": version,
                "capabilities": CAPABILITIES,
                "serverInfo": IDENTITY,
            }
            return usual | (given or {})
        if method == DISCOVER and request.is_modern:
            return {"supportedVersions": [MODERN], "capabilities": CAPABILITIES} | (given or {})
        result = _built_in(method, params) if given is None else given
        if result is not None and "cursor" in params and params["cursor"] is not None:
            # The first page had it all, since a client need not ask for a second.
            return {key: [] for key, value in result.items() if isinstance(value, list)}
        return result

    def _is_foreign(self, cursor: object, request: HeldRequest) -> bool:
        given = (c for method, c in request.session.seen.pages.cursors if method == request.method)
        own = self._results.get(request.method, {}).get("nextCursor")
        return cursor not in (None, CURSOR, own, *given)


def _built_in(method: str, params: Json) -> Json | None:
    if method == "tools/call":
        text = _run_tool(params.get("name"), member(params, "arguments"))
        return {"content": [{"type": "text", "text": text}]}
    if method == "resources/read":
        return {"contents": [{"uri": params.get("uri"), "mimeType": "text/plain", "text": "Hi."}]}
    return _FIXED_RESULTS.get(method)


def _run_tool(name: object, arguments: Json) -> str:
    """A tool that is not listed answers as `echo` does, so few clients need a result of theirs."""
    if name == "add":
        terms = (arguments.get(key) for key in "ab")
        return str(sum(term for term in terms if isinstance(term, int | float)))
    if name == "greet":
        return f"Hello, {arguments.get('name', 'you')}."
    return str(arguments.get("text", "Done."))


def _is_declared(request: HeldRequest) -> bool:
    method, declared = METHODS.get(request.method), request.session.seen.declared
    if method is None or declared is None:
        return True
    exists = method.sender is not SERVER and request.version in (None, *method.versions)
    return exists and declares(declared, method.needs(request.version))


def response(request: HeldRequest, result: Json) -> Json:
    """`result`, with the members that the request's era adds to it."""
    if request.is_modern:
        is_cacheable = request.method in CACHEABLE and "resultType" not in result
        hints = {"ttlMs": 0, "cacheScope": "private"} if is_cacheable else {}
        meta = {META_SERVER_INFO: IDENTITY, **member(result, "_meta")}
        result = {"resultType": "complete", **hints, **result, "_meta": meta}
    return {"jsonrpc": "2.0", "id": request.seen.id, "result": result}


def error(request: HeldRequest, code: int, message: str, **data: object) -> Json:
    body = {"code": code, "message": message, **({"data": data} if data else {})}
    return {"jsonrpc": "2.0", "id": request.seen.id, "error": body}


def version_refusal(request: HeldRequest, supported: list[str]) -> Json:
    asked = request.seen.meta.get(META_VERSION, request.params.get("protocolVersion"))
    message = "Unsupported protocol version"
    return error(request, UNSUPPORTED_VERSION, message, supported=supported, requested=asked)


def repeated_refusal(request: HeldRequest, refusal: Json) -> Json:
    """The error that an earlier request got, for this one."""
    if refusal["code"] == UNSUPPORTED_VERSION:
        return version_refusal(request, member(refusal, "data").get("supported", []))
    return error(request, refusal["code"], refusal["message"])


def progress_on(request: HeldRequest, progress: float) -> Json:
    token = request.seen.meta.get("progressToken")
    return notification("notifications/progress", {"progressToken": token, "progress": progress})


def acknowledgement(listen: HeldRequest) -> Json:
    params = {
        "_meta": {META_SUBSCRIPTION: listen.seen.id},
        "notifications": _granted_filter(listen),
    }
    return notification(ACKNOWLEDGED, params)


def _granted_filter(listen: HeldRequest) -> Json:
    """The part of a `subscriptions/listen` that our declared capabilities cover."""
    wanted, declared = member(listen.params, "notifications"), listen.session.seen.declared
    return {
        key: wanted[key]
        for method, key in LISTEN_FILTERS.items()
        if wanted.get(key) and (declared is None or declares(declared, METHODS[method].capability))
    }
