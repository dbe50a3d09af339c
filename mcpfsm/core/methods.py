"""Every method: who sends it, in which revisions, and which capability it needs."""

from collections.abc import Mapping
from difflib import get_close_matches

from attrs import field, frozen

from .vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    MODERN_VERSIONS,
    PEER,
    SERVER,
    TASKS_EXTENSION,
    TASKS_VERSION,
    VERSIONS,
    Json,
    Side,
    member,
    since,
)

Capability = tuple[str, ...]


def _as_path(capability: Capability) -> Capability:
    if isinstance(capability, str):
        raise TypeError(f"A capability is a path such as ('experimental', {capability!r}).")
    return tuple(capability)


@frozen
class Method:
    """A request or, if its name starts with `notifications/`, a notification.

    A request needs `capability` of its receiver, and a notification needs it of its sender:
    `Method("acme/reindex", ("experimental", "acme"))`. A `sender` of `None` is either side.
    """

    name: str
    capability: Capability = field(default=(), converter=_as_path)
    sender: Side | None = CLIENT
    versions: tuple[str, ...] = VERSIONS
    #: The specification implies this gate without stating it, so a breach is only advice.
    inferred: bool = field(default=False, kw_only=True)
    #: The param that 2026-07-28 repeats in the `Mcp-Name` header.
    named_by: str | None = field(default=None, kw_only=True)
    #: Like a listen, the request stays open, and notifications name it as their `subscriptionId`.
    open_ended: bool = field(default=False, kw_only=True)
    is_notification: bool = field(init=False, repr=False)

    @is_notification.default
    def _named_as_notification(self) -> bool:
        return self.name.startswith("notifications/")

    def declarer(self, sender: Side) -> Side:
        """The side that has to declare the capability."""
        if not self.is_notification:
            return PEER[sender]
        return CLIENT if self.name == "notifications/elicitation/complete" else sender

    def needs(self, version: str | None) -> Capability:
        """The capability needed in `version`, which is `None` where a log does not show it."""
        if self.name == "completion/complete" and version in (VERSIONS[0], None):
            return ()
        return self.capability


TASKS_CAPABILITY = ("extensions", TASKS_EXTENSION)


class _TaskMethod(Method):
    """A method of both wire forms of tasks, each of which has a capability of its own."""

    def needs(self, version: str | None) -> Capability:
        return TASKS_CAPABILITY if version in MODERN_VERSIONS else self.capability


_HANDSHAKE, _TASKS, _BOTH_TASKS = HANDSHAKE_VERSIONS, (TASKS_VERSION,), since(TASKS_VERSION)
_SUBSCRIBE = ("resources", "subscribe")

METHODS: Mapping[str, Method] = {
    method.name: method
    for method in (
        Method("initialize", (), CLIENT, _HANDSHAKE),
        Method("ping", (), None, _HANDSHAKE),
        Method("server/discover", (), CLIENT, MODERN_VERSIONS),
        Method("subscriptions/listen", (), CLIENT, MODERN_VERSIONS, open_ended=True),
        Method("tools/list", ("tools",)),
        Method("tools/call", ("tools",), named_by="name"),
        Method("prompts/list", ("prompts",)),
        Method("prompts/get", ("prompts",), named_by="name"),
        Method("resources/list", ("resources",)),
        Method("resources/templates/list", ("resources",)),
        Method("resources/read", ("resources",), named_by="uri"),
        Method("resources/subscribe", _SUBSCRIBE, CLIENT, _HANDSHAKE),
        Method("resources/unsubscribe", _SUBSCRIBE, CLIENT, _HANDSHAKE, inferred=True),
        Method("completion/complete", ("completions",)),
        Method("logging/setLevel", ("logging",), CLIENT, _HANDSHAKE, inferred=True),
        Method("roots/list", ("roots",), SERVER),
        Method("sampling/createMessage", ("sampling",), SERVER),
        Method("elicitation/create", ("elicitation",), SERVER, since("2025-06-18")),
        _TaskMethod("tasks/get", ("tasks",), None, _BOTH_TASKS, inferred=True, named_by="taskId"),
        Method("tasks/result", ("tasks",), None, _TASKS, inferred=True),
        Method("tasks/list", ("tasks", "list"), None, _TASKS),
        _TaskMethod("tasks/cancel", ("tasks", "cancel"), None, _BOTH_TASKS, named_by="taskId"),
        Method("tasks/update", TASKS_CAPABILITY, CLIENT, MODERN_VERSIONS, named_by="taskId"),
        Method("notifications/initialized", (), CLIENT, _HANDSHAKE),
        Method("notifications/cancelled", (), None),
        Method("notifications/progress", (), None),
        Method("notifications/message", ("logging",), SERVER),
        Method("notifications/tools/list_changed", ("tools", "listChanged"), SERVER),
        Method("notifications/prompts/list_changed", ("prompts", "listChanged"), SERVER),
        Method("notifications/resources/list_changed", ("resources", "listChanged"), SERVER),
        Method("notifications/resources/updated", _SUBSCRIBE, SERVER),
        Method("notifications/roots/list_changed", ("roots", "listChanged"), CLIENT, _HANDSHAKE),
        Method(
            "notifications/elicitation/complete",
            ("elicitation", "url"),
            SERVER,
            _TASKS,
            inferred=True,
        ),
        Method("notifications/tasks/status", ("tasks",), None, _TASKS, inferred=True),
        Method("notifications/subscriptions/acknowledged", (), SERVER, MODERN_VERSIONS),
    )
}

#: Requests of extensions that mcpfsm does not implement, and yet has to carry: those of Events.
#: A side that declares a method of the same name goes by its own.
CARRIED_METHODS: Mapping[str, Method] = {
    method.name: method
    for method in (
        Method("events/poll", named_by="name"),
        Method("events/stream", named_by="name", open_ended=True),
        Method("events/subscribe", named_by="name"),
        Method("events/unsubscribe", named_by="name"),
    )
}

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
LOG, PROGRESS = "notifications/message", "notifications/progress"
RESOURCE_UPDATED = "notifications/resources/updated"
#: The notifications that announce a change, and the `subscriptions/listen` filter of each.
LISTEN_FILTERS: Mapping[str, str] = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
    RESOURCE_UPDATED: "resourceSubscriptions",
}
#: The list methods, and the key that holds each one's items.
LIST_KEYS: Mapping[str, str] = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "tasks/list": "tasks",
}
CACHEABLE = frozenset({"server/discover", "resources/read", *LIST_KEYS} - {"tasks/list"})
MAY_NEED_INPUT = ("tools/call", "prompts/get", "resources/read")
MAY_BE_TASKS = ("tools/call", "sampling/createMessage", "elicitation/create")
INPUT_METHODS = ("elicitation/create", "sampling/createMessage", "roots/list")


def as_method(method: str | Method) -> Method:
    """The standard method of that name, or a new one, unless the name looks like a misspelling."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise TypeError('Name the method in the decorator, such as "tools/call".')
    if method in METHODS:
        return METHODS[method]
    if meant := get_close_matches(method, METHODS, 1, cutoff=0.85):
        raise ValueError(f"Did you mean {meant[0]!r}? If not, pass Method({method!r}).")
    return Method(method)


def declares(capabilities: Json, path: Capability) -> bool:
    """Whether `path` is declared. `{}` declares, though Python takes it for false."""
    value: object = capabilities
    for key in path:
        if not isinstance(value, dict):
            return False
        value = value.get(key)
    return value is not None and value is not False


def lacking(capabilities: Json, required: Json) -> Json:
    """The part of the capabilities object `required` that `capabilities` does not declare."""
    missing: Json = {}
    for key, inner in required.items():
        if declares(required, (key,)) and not declares(capabilities, (key,)):
            missing[key] = inner
        elif isinstance(inner, dict) and (deeper := lacking(member(capabilities, key), inner)):
            missing[key] = deeper
    return missing


def lacking_for_input(capabilities: Json, method: str, params: Json) -> Capability:
    """The client capability, if any, that is missing for a sampling, roots or elicitation."""
    path = METHODS[method].capability
    if not declares(capabilities, path):
        return path
    if method == "elicitation/create":
        mode = "url" if params.get("mode") == "url" else "form"
        # A client that names no mode takes forms.
        if mode == "url" or declares(capabilities, (*path, "url")):
            path = (*path, mode)
    elif method == "sampling/createMessage" and ("tools" in params or "toolChoice" in params):
        path = (*path, "tools")
    return () if declares(capabilities, path) else path


def lacks_context(capabilities: Json, method: str, params: Json) -> bool:
    """Whether this is a sampling request that asks for context the client does not offer."""
    return (
        method == "sampling/createMessage"
        and params.get("includeContext", "none") != "none"
        and not declares(capabilities, ("sampling", "context"))
    )


def listened_uris(params: Json) -> list[str]:
    """The resources that a `subscriptions/listen` asks to hear of."""
    wanted = member(params, "notifications").get(LISTEN_FILTERS[RESOURCE_UPDATED])
    return [uri for uri in wanted if isinstance(uri, str)] if isinstance(wanted, list) else []


def covering(subscribed: object, uri: object) -> str | None:
    """The one of the `subscribed` URIs that is `uri`, or else one that `uri` lies under."""
    if not isinstance(uri, str) or not isinstance(subscribed, list | set):
        return None
    if uri in subscribed:
        return uri
    # Look through whichever are fewer: the subscriptions, or the URIs that this one lies under.
    if isinstance(subscribed, set) and len(subscribed) > uri.count("/"):
        cuts = [index for index, character in enumerate(uri) if character == "/"]
        above = (uri[:end] for cut in reversed(cuts) for end in (cut + 1, cut))
        subscribed = [parent for parent in above if parent in subscribed]
    return next((parent for parent in subscribed if _lies_under(uri, parent)), None)


def _lies_under(uri: str, parent: object) -> bool:
    # A scheme alone, such as `notes:` or `notes://`, is no resource and so has no parts.
    if not isinstance(parent, str) or not parent or parent.endswith((":", ":/", "://")):
        return False
    return uri.startswith(parent.removesuffix("/") + "/")


def name_in(method: str, params: Json) -> str | None:
    """The tool, the prompt or the resource's URI that a request is about."""
    if method in ("tools/call", "prompts/get"):
        name = params.get("name")
    else:
        name = params.get("uri") if method.startswith("resources/") else None
    return name if isinstance(name, str) else None
