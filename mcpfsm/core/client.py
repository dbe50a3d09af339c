"""The client's end of a connection."""

import time
from collections.abc import Callable, Iterator

from attrs import evolve

from . import parse
from .config import ClientConfig
from .connection import ConnectionState
from .dispatcher import Dispatcher
from .events import Agreement, Event, Failed, Ready, Response
from .message import Kind, Message, Pending
from .methods import ACKNOWLEDGED
from .rules.base import UNKNOWN
from .rules.capabilities import method_known, negotiated_only
from .vocabulary import (
    CLIENT,
    HEADER_MISMATCH,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_SERVER_INFO,
    META_VERSION,
    MISSING_CAPABILITY,
    MODERN,
    SERVER,
    UNSUPPORTED_VERSION,
    Json,
    RequestId,
    member,
    with_meta,
)
from .wire import Defect, quote, salvage_bytes

_CLOSING = (ConnectionState.SHUTDOWN, ConnectionState.CLOSED)


class ClientDispatcher(Dispatcher[ClientConfig]):
    """Opens the connection by itself: its first message is queued as soon as it exists.

    It probes with `server/discover` and falls back to `initialize`. Opening ends in `Ready`, or
    in `Closed` with the reason.
    """

    def __init__(
        self,
        config: ClientConfig,
        *,
        clock: Callable[[], float] = time.monotonic,
        ids: Iterator[RequestId] | None = None,
        on_text: Callable[[bytes], object] | None = None,
    ) -> None:
        """`on_text` is given each line that the server printed in place of a message."""
        super().__init__(config, clock=clock, ids=ids)
        self._on_text = on_text
        self._agreement: Agreement | None = None
        #: The requests that open the connection, of which the caller hears nothing.
        self._opening_ids: set[RequestId] = set()
        self._probe: Pending | None = None
        self._probes_left = 2
        self._offered = False
        if MODERN in config.versions:
            self._send_probe()
        else:
            self._send_initialize()
        self._run_callbacks()

    @property
    def agreement(self) -> Agreement | None:
        """What was settled in either era, once the connection is `Ready`."""
        return self._agreement

    def supports(self, method: str) -> bool:
        """Whether the server's version and capabilities make it safe to send `method`."""
        return self.why_not(method) is None

    def why_not(self, method: str) -> str | None:
        """Why `method` would be refused, or `None` if it is safe."""
        if self._agreement is None:
            return "The connection is not open yet."
        if self._conn.state in _CLOSING:
            return f"The connection is no longer open: {self._close_reason}."
        if method == "initialize" and self._agreement.version != MODERN:
            return "The connection is already initialized."
        payload: Json = {"jsonrpc": "2.0", "method": method, "params": self._in_era(None)}
        if not method.startswith("notifications/"):
            payload["id"] = 0
        message = parse.parse(self._conn, CLIENT, payload)
        message = message._replace(revision=self._agreement.version)
        for rule in (method_known, negotiated_only):
            fault = rule.guard(self._conn, message)
            if fault is not None and fault is not UNKNOWN:
                return fault.cause
        return None

    def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        timeout: float | None = None,
        progress: bool = False,
    ) -> RequestId:
        """Send a request in the era that was agreed. It ends in a `Response` or in `Failed`."""
        if method == "initialize":
            raise ValueError("The dispatcher sends initialize by itself.")
        request_id = self._request(method, self._in_era(params), timeout, progress).id
        self._run_callbacks()
        return request_id

    def notify(self, method: str, params: Json | None = None) -> None:
        self._notify(method, params)
        self._run_callbacks()

    def refusal(self, method: str, params: Json) -> Json | None:
        """The error, if your guards refuse this question from an `input_required` result."""
        question = Message(SERVER, Kind.REQUEST, MODERN, method=method, body=params)
        verdict = self._lifecycle._ask_user_guards(self._session, question)
        return None if verdict else verdict.error()

    def lose(self, request_id: RequestId, reason: str) -> list[Event]:
        """The exchange that was to carry an answer is over. If the answer came, nothing happens."""
        for pending in self._conn.ledgers[CLIENT].by_id.get(request_id, [])[:1]:
            self._give_up(pending, "closed", reason)
        return self._take_events()

    def _reread(self, line: bytes, message: Message) -> Message:
        """An answer that is not JSON, say for a NaN in it, fails its request at once."""
        malformed = message.malformed
        if malformed is None or malformed.defect not in (Defect.TEXT, Defect.ENCODING):
            return message
        readable = salvage_bytes(line)
        if readable.keys() & {"result", "error"} and "method" not in readable:
            answer = self.parse(evolve(malformed, readable=readable))
            if answer.request is not None:
                return answer
        if self._on_text is not None:
            self._on_text(line + b"\n")
        return message

    def _in_era(self, params: Json | None) -> Json | None:
        if self._agreement is None or self._agreement.version != MODERN:
            return params
        meta = self._modern_meta()
        if self.config.log_level:
            meta[META_LOG_LEVEL] = self.config.log_level
        return with_meta(params, meta)

    def _modern_meta(self) -> Json:
        return {
            META_VERSION: MODERN,
            META_CAPABILITIES: self.config.capabilities_in(MODERN),
            META_CLIENT_INFO: self.config.info,
        }

    # Opening.

    def _send_probe(self) -> None:
        may_fall_back = self.config.handshake_versions and not self._offered
        timeout = self.config.probe_timeout if may_fall_back else None
        self._probe = self._request("server/discover", {"_meta": self._modern_meta()}, timeout)
        self._probes_left -= 1
        self._opening_ids.add(self._probe.id)

    def _send_initialize(self) -> None:
        version = self.config.handshake_versions[-1]
        offer = {
            "protocolVersion": version,
            "capabilities": self.config.capabilities_in(version),
            "clientInfo": self.config.info,
        }
        self._offered = True
        self._opening_ids.add(self._request("initialize", offer).id)

    def _conclude(self, outcome: Response | Failed) -> None:
        if outcome.id not in self._opening_ids:
            super()._conclude(outcome)
            return
        self._opening_ids.remove(outcome.id)
        if self._conn.state in _CLOSING:
            return
        if outcome.method == "initialize":
            self._after_initialize(outcome)
        elif outcome.method == "server/discover" and self._agreement is None:
            self._after_probe(outcome)

    def _after_probe(self, outcome: Response | Failed) -> None:
        result = (outcome.result if isinstance(outcome, Response) else None) or {}
        offered = result.get("supportedVersions", _supported_by(outcome))
        if isinstance(offered, list) and MODERN in offered and result:
            info = member(member(result, "_meta"), META_SERVER_INFO)
            ours = self.config.capabilities_in(MODERN), self.config.info
            theirs = result["capabilities"], info
            agreement = Agreement(MODERN, *ours, *theirs, result.get("instructions"))
            self._session._discovered = agreement
            self._open(agreement)
        elif isinstance(offered, list) and MODERN in offered and self._probes_left:
            self._send_probe()
        elif self._conn.state is ConnectionState.INITIALIZING:
            return  # The fallback is already on its way.
        elif isinstance(offered, list) and not any(
            v in offered for v in self.config.handshake_versions
        ):
            versions = ", ".join(quote(version) for version in offered[:8])
            self._leave(f"no usable version: the server offers {versions or 'none'}")
        elif self.config.handshake_versions and not self._offered and not _bars_fallback(outcome):
            self._send_initialize()
        else:
            self._leave(f"server/discover failed: {_describe(outcome)}")

    def _after_initialize(self, outcome: Response | Failed) -> None:
        if isinstance(outcome, Response) and outcome.result is not None:
            # Owed even if a late discover result has already made us modern.
            self._notify("notifications/initialized", None)
            if self._agreement is None:
                agreement = super().agreement
                assert agreement is not None
                self._open(agreement)
        elif self._agreement is not None:
            return
        elif MODERN in (_supported_by(outcome) or ()) and MODERN in self.config.versions:
            # An earlier probe may still be answered, but nothing says that it will.
            if self._probes_left:
                self._send_probe()
            elif self._probe is not None and self._probe.ending is None:
                self._deadlines.start(self._probe, self._clock(), self.config.request_timeout, 0)
            else:
                self._leave(f"initialize failed: {_describe(outcome)}")
        else:
            self._leave(f"initialize failed: {_describe(outcome)}")

    def _open(self, agreement: Agreement) -> None:
        self._agreement = agreement
        self._events.append(Ready(agreement))
        if self.config.log_level and self.supports("logging/setLevel"):
            params = {"level": self.config.log_level}
            self._opening_ids.add(self._request("logging/setLevel", params).id)

    def _leave(self, reason: str) -> None:
        self._begin_shutdown(CLIENT, Kind.STOP, reason, 0)
        self._abandon_work()

    def _time_out(self, pending: Pending) -> None:
        """Neither opening request is cancelled: one may not be, and the other may yet help."""
        method = pending.message.method
        if pending.id not in self._opening_ids or method == "logging/setLevel":
            super()._time_out(pending)
        elif method != "initialize" and self.config.handshake_versions and not self._offered:
            self._send_initialize()
        elif method == "initialize" and self._agreement is not None:
            return  # We went modern meanwhile, but a late result is still owed its confirmation.
        else:
            self._give_up(pending, "timeout", "the server did not answer in time")

    def _on_notification(self, message: Message) -> None:
        listen = message.request if message.kind is Kind.STREAMED else None
        if listen and message.method == "notifications/cancelled":
            self._forget(listen)
            self._conclude(Response(listen.id, listen.message.method, {}, None))
            return
        if listen and message.method == ACKNOWLEDGED:
            self._deadlines.stop(listen)
        super()._on_notification(message)

    def _end_open_ended_requests(self) -> None:
        ledger = self._conn.ledgers[CLIENT]
        for pending in ledger:
            if pending.id in self._opening_ids or pending in ledger.listens:
                self._give_up(pending, "closed", self._close_reason)


def _bars_fallback(outcome: Response | Failed) -> bool:
    """Whether it is an error that only a 2026-07-28 server sends, and no other version mends."""
    error = outcome.error if isinstance(outcome, Response) else None
    return error is not None and error["code"] in (HEADER_MISMATCH, MISSING_CAPABILITY)


def _supported_by(outcome: Response | Failed) -> list[object] | None:
    """The versions that a -32022 error lists."""
    error = outcome.error if isinstance(outcome, Response) else None
    if error is None or error["code"] != UNSUPPORTED_VERSION:
        return None
    supported = member(error, "data").get("supported")
    return supported if isinstance(supported, list) else None


def _describe(outcome: Response | Failed) -> str:
    if isinstance(outcome, Failed):
        return outcome.detail
    if outcome.error is None:
        return "the result names no versions"
    return f"error {outcome.error['code']}, {quote(outcome.error['message'])}"
