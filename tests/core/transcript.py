"""What has to hold of a server's wire transcript. It imports nothing from the package."""

from collections import Counter

import pytest

from tests.wire import IO, R2, R4, R5, SHARED, schema

NEEDS_OF_SERVER = {
    "notifications/message": ("logging",),
    "notifications/tools/list_changed": ("tools", "listChanged"),
    "notifications/resources/updated": ("resources", "subscribe"),
}
NEEDS_OF_CLIENT = {
    "roots/list": "roots",
    "sampling/createMessage": "sampling",
    "elicitation/create": "elicitation",
}
RESULT_TYPES = {
    "initialize": "InitializeResult",
    "server/discover": "DiscoverResult",
    "tools/list": "ListToolsResult",
    "tools/call": "CallToolResult",
    "prompts/list": "ListPromptsResult",
}


def is_modern(request):
    meta = request.get("params", {}).get("_meta", {})
    return f"{IO}protocolVersion" in meta or request["method"] == "server/discover"


class Transcript:
    """Requests have ids of their own, so that each answer can be placed."""

    def __init__(self, declared, strict):
        self.declared, self.strict = declared, strict
        self.requests, self.answers, self.cancelled = {}, Counter(), set()
        self.confirmed_before = {}
        self.offer = self.agreement = None
        self.confirmed = False
        self.unreadable = 0
        self.progress = {}

    @property
    def version(self):
        return self.agreement["protocolVersion"] if self.agreement else R4

    def client_sent(self, message):
        if isinstance(message, list) and self.agreement and self.version == R2:
            for member in message:
                self.client_sent(member)
        elif not isinstance(message, dict):
            self.unreadable += 1
        elif "method" in message and "id" in message:
            self.requests[message["id"]] = message
            self.confirmed_before[message["id"]] = self.confirmed
        elif message.get("method") == "notifications/initialized":
            self.confirmed |= self.agreement is not None
        elif message.get("method") == "notifications/cancelled":
            self.cancelled.add(message["params"]["requestId"])

    def server_sent(self, message, batched=False):
        if isinstance(message, list):
            assert self.version == R2
            assert message
            for member in message:
                self.server_sent(member, batched=True)
        elif "method" in message:
            self.check_call(message)
        elif "id" in message:
            self.check_answer(message, batched)
        else:
            self.unreadable -= 1
            assert self.unreadable >= 0, "only unreadable input earns an error with no id"
            validate(message, R4, "JSONRPCMessage")

    def check_answer(self, message, batched):
        id = message["id"]
        request = self.requests[id]
        method, version = request["method"], R5 if is_modern(request) else self.version
        self.answers[id] += 1
        assert self.answers[id] == 1
        # An answer in a batch may have been given before the cancel, and only held back.
        assert id not in self.cancelled or batched
        validate(message, version, "JSONRPCMessage")
        if "error" in message:
            return
        result = message["result"]
        if method == "initialize":
            assert self.agreement in (None, result)
            self.agreement, self.offer = result, self.offer or request["params"]
            version = self.version
        elif version != R5 and method != "ping":
            assert self.agreement is not None
            assert self.confirmed_before[id] or not self.strict or method == "logging/setLevel"
        feature = method.partition("/")[0]
        if feature in ("tools", "prompts", "resources", "logging") and feature not in self.declared:
            assert not self.strict
            assert result[feature] == []
        if result.get("resultType") == "input_required":
            capabilities = request["params"]["_meta"][f"{IO}clientCapabilities"]
            for wanted in result["inputRequests"].values():
                assert NEEDS_OF_CLIENT[wanted["method"]] in capabilities
            validate(result, R5, "InputRequiredResult")
        else:
            validate(result, version, RESULT_TYPES.get(method, "Result"))

    def check_call(self, message):
        method, params = message["method"], message.get("params", {})
        declared = self.declared
        for key in NEEDS_OF_SERVER.get(method, ()):
            assert key in declared
            declared = declared[key]
        about = params.get("progressToken", params.get("_meta", {}).get(f"{IO}subscriptionId"))
        if about is not None and "id" not in message:
            assert not self.answers[about]
            assert about not in self.cancelled
        if method == "notifications/progress":
            assert params["progress"] > self.progress.get(about, -1)
            self.progress[about] = params["progress"]
        version = R5 if about in self.requests and is_modern(self.requests[about]) else self.version
        if "id" in message and method != "ping":
            assert self.confirmed
            assert NEEDS_OF_CLIENT[method] in self.offer["capabilities"]
        validate(message, version, "JSONRPCMessage")
        validate(message, version, "ServerRequest" if "id" in message else "ServerNotification")

    def check_complete(self):
        assert [
            id for id in self.requests if not self.answers[id] and id not in self.cancelled
        ] == []
        assert self.unreadable == 0


def validate(value, version, name):
    if SHARED.is_dir():
        schema(version, name).validate(value)


def skip_unless_validated():
    """For the end of a test that uses `validate`, so that half of a check is never a pass."""
    if not SHARED.is_dir():
        pytest.skip("all else held, but the official schemas are not beside the checkout")
