"""Which headers a client sends, and what it remembers in order to send them."""

import re

from ...core.client import ClientDispatcher
from ...core.methods import TASKS_CAPABILITY, declares
from ...core.vocabulary import (
    META_CAPABILITIES,
    META_VERSION,
    MODERN,
    MODERN_VERSIONS,
    Json,
    member,
)
from ...core.wire import encode
from .. import mirror
from ..headers import EVENT_STREAM, JSON, LAST_EVENT_ID, SESSION_ID, VERSION
from .exchange import ClientExchange, Purpose, Transfer

INITIALIZED = "notifications/initialized"
_POST_HEADERS = {"Content-Type": JSON, "Accept": f"{JSON}, {EVENT_STREAM}"}
_VISIBLE_ASCII = re.compile(r"[!-~]+")
_TOOLS_REMEMBERED = 100_000


class ClientSession:
    def __init__(self, dispatcher: ClientDispatcher) -> None:
        self._dispatcher = dispatcher
        self.id: str | None = None
        #: For each tool that has any, the arguments that it wants in headers.
        self._annotations: dict[str, mirror.Annotations] = {}

    @property
    def is_modern(self) -> bool:
        agreement = self._dispatcher.agreement
        return agreement is not None and agreement.version in MODERN_VERSIONS

    def adopt_id(self, session_id: str | None) -> bool:
        """Take the id that came with the `initialize` result, unless no header could carry it."""
        is_valid = session_id is None or bool(_VISIBLE_ASCII.fullmatch(session_id))
        if is_valid:
            self.id = session_id
        return is_valid

    def learn_tools(self, page: Json) -> None:
        """Note what each tool wants mirrored, and hide those that ask for the impossible."""
        usable = mirror.annotated_tools(page)
        if len(self._annotations) >= _TOOLS_REMEMBERED:
            self._annotations.clear()
        for name, annotations in usable.items():
            if annotations:
                self._annotations[name] = annotations
            else:
                self._annotations.pop(name, None)
        if isinstance(page.get("tools"), list):
            named = [tool for tool in page["tools"] if isinstance(tool, dict)]
            page["tools"] = [tool for tool in named if str(tool.get("name")) in usable]

    def transfer_of(self, message: Json, body: bytes) -> Transfer:
        """What it takes to POST one of the dispatcher's messages."""
        method, params = message.get("method"), member(message, "params")
        if method and "id" in message:
            transfer = Transfer(Purpose.REQUEST, body, method, message["id"])
            meta = member(params, "_meta")
            is_modern = META_VERSION in meta
            transfer.may_become_task = method == "tools/call" and (
                "task" in params or declares(member(meta, META_CAPABILITIES), TASKS_CAPABILITY)
            )
        else:
            transfer = Transfer(Purpose.ONE_WAY, body, method)
            # A handshake that lost the race with the probe is still owed its confirmation.
            is_modern = self.is_modern and method != INITIALIZED
        if is_modern:
            tool = params.get("name") if method == "tools/call" else None
            annotations = self._annotations.get(tool, {}) if isinstance(tool, str) else {}
            values = mirror.mirrored(
                method or "", params, annotations, self._dispatcher.config.role
            )
            transfer.modern_headers = {VERSION: MODERN, **mirror.headers_for(values)}
        return transfer

    def check(self, number: int) -> Transfer:
        """A request that cannot be a bad one, unless the connection has expired."""
        message: Json = {"jsonrpc": "2.0", "id": f"session-check-{number}", "method": "ping"}
        if self.is_modern:
            params = {"_meta": self._dispatcher.modern_meta()}
            message |= {"method": "server/discover", "params": params}
        body = encode(message)
        headers = self.transfer_of(message, body).modern_headers
        return Transfer(Purpose.CHECK, body, modern_headers=headers)

    def next_exchange(self, transfer: Transfer) -> ClientExchange:
        """A request's body is sent once. Whatever follows for the same transfer is a GET."""
        headers = transfer.modern_headers or self._headers()
        body = transfer.body
        if transfer.purpose is not Purpose.ONE_WAY:
            transfer.body = b""
        transfer.attempts += 1
        if body:
            return ClientExchange("POST", _POST_HEADERS | headers, body)
        if transfer.purpose is Purpose.DELETE:
            return ClientExchange("DELETE", headers)
        event_id = transfer.cursor.last_event_id
        position = {LAST_EVENT_ID: event_id} if event_id else {}
        return ClientExchange("GET", {"Accept": EVENT_STREAM, **headers, **position})

    def _headers(self) -> dict[str, str]:
        headers = {SESSION_ID: self.id} if self.id else {}
        agreement = self._dispatcher.agreement
        if agreement is not None and agreement.version not in MODERN_VERSIONS:
            headers[VERSION] = agreement.version
        return headers
