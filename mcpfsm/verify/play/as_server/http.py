"""The server's part on Streamable HTTP.

A request with a wrong header is recorded, and then served all the same, so that the run goes on.
"""

import itertools
import json
from collections.abc import Sequence
from http import HTTPStatus

from ....core.vocabulary import HANDSHAKE_VERSIONS, META_SUBSCRIPTION, Json, member
from ....core.wire import decode
from ....http.headers import EVENT_STREAM, JSON, LAST_EVENT_ID, SESSION_ID
from ....http.statuses import status_of
from ....monitor.acts import NEWER_ERA, OBSTACLE, OLDER_ERA, ON_GET, STDIO_SETTINGS, Act, act_of
from ....monitor.details import EventId, Exit, HttpHead, HttpReply, recorded_headers
from ....monitor.messages import is_modern, members_of, meta_of
from ....monitor.record import Record
from ....monitor.steps import Step
from ...budget import Budget
from ...transports.base import LIMITS, pieces_of
from ...transports.serving.base import ChannelClosed, Event, HttpRequest
from ...transports.serving.http import HttpListener
from ..connection import WaitsInFull
from .answers import Answers
from .connection import ServerConnection, is_answer
from .held import HeldRequest, ServedSession
from .profile import ClientProfile

#: The first revision in which a stream may begin with an empty event, and be ended on purpose.
_PRIMING_VERSION = HANDSHAKE_VERSIONS[-1]
_RETRY_SECONDS = 0.3
_ODD_SESSION_ID = "!\"#$%&'()*+-./:;<=>?@[\\]^_`{|}~" + "aZ" * 100
_NOT_ON_HTTP = {*STDIO_SETTINGS, Act.CLOSES_OUTPUT, Act.FILLS_STDERR}


class HttpConnection(ServerConnection):
    def __init__(
        self,
        command: Sequence[str],
        profile: ClientProfile,
        answers: Answers,
        budget: Budget,
        waits_in_full: WaitsInFull,
    ) -> None:
        #: The session of each exchange whose head is in the transcript, and whose end is not.
        self._recorded: dict[int, ServedSession] = {}
        self._http = HttpListener(command, self._record_end)
        super().__init__(self._http, profile, answers, budget, waits_in_full, is_http=True)
        #: The exchange of each session's GET stream.
        self._get_streams: dict[ServedSession, int] = {}
        #: Each request whose stream we have ended, by the id of its last event.
        self._suspended: dict[str, HeldRequest] = {}
        self._event_numbers = itertools.count(1)

    # The client's part.

    def _on_event(self, event: Event) -> None:
        if isinstance(event, ChannelClosed):
            self._record_end(event.channel, None)
        elif isinstance(event, HttpRequest):
            self._on_request(event)

    def _record_head(self, request: HttpRequest, session: ServedSession) -> None:
        self._recorded[request.exchange] = session
        head = HttpHead(verb=request.verb, headers=recorded_headers(request.headers))
        self._record_on(request.exchange, Record("head", detail=head))

    def _record_end(self, exchange: int, reply: HttpReply | None) -> None:
        """With no reply, the client has hung up."""
        self._record_on(exchange, Record("reply" if reply else "hang-up", detail=reply))
        self._recorded.pop(exchange, None)

    def _record_on(self, exchange: int, record: Record) -> None:
        if session := self._recorded.get(exchange):
            record.exchange, record.session = exchange, session.label
            self.transcript.add(record)

    def _on_request(self, request: HttpRequest) -> None:
        messages = members_of(decode(request.body, LIMITS))
        session = self._session_of(request, messages)
        if session is None or session.was_ended or session.is_closed:
            status = HTTPStatus.NOT_FOUND if session else HTTPStatus.METHOD_NOT_ALLOWED
            self._http.reply_empty(request.exchange, status)
            return
        if request.verb == "POST":
            self._on_post(request, session, messages)
            return
        self._record_head(request, session)
        if request.verb == "GET":
            self._on_get(request, session)
        elif request.verb == "DELETE" and session.id is not None:
            self._close_session(session)
            is_refused = Act.REFUSES_DELETE in self.acts
            status = HTTPStatus.METHOD_NOT_ALLOWED if is_refused else HTTPStatus.OK
            self._http.reply_empty(request.exchange, status)
            self._end_get_stream(session)
        else:
            self._http.reply_empty(request.exchange, HTTPStatus.METHOD_NOT_ALLOWED)

    def _session_of(self, request: HttpRequest, messages: list[Json]) -> ServedSession | None:
        sessions, named = self.sessions, request.headers.get(SESSION_ID)
        if found := next((each for each in sessions if named and each.id == named), None):
            return found
        if any(message.get("method") == "initialize" for message in messages):
            return self._open_session()
        # The client's mistake, if it should have named the session, shows in the head's record.
        is_sessionless = any(map(is_modern, messages))
        alike = [each for each in sessions if bool(each.seen.offer) is not is_sessionless]
        if alike or request.verb != "POST":
            return alike[-1] if alike else None
        return sessions[-1] if sessions and not is_sessionless else self._open_session()

    def _on_post(self, request: HttpRequest, session: ServedSession, messages: list[Json]) -> None:
        requests = self._on_output(request.body, request.exchange, session)
        self._record_head(request, session)
        if not requests:
            status = HTTPStatus.ACCEPTED if messages else HTTPStatus.BAD_REQUEST
            self._http.reply_empty(request.exchange, status)

    def _on_get(self, request: HttpRequest, session: ServedSession) -> None:
        if resumed := self._suspended.pop(request.headers.get(LAST_EVENT_ID) or "", None):
            resumed.channel, resumed.is_done = request.exchange, False
            self._begin_stream(request.exchange, resumed)
            self._waiting.append(resumed)
            self._note_activity(is_ours=False)
        elif Act.OFFERS_GET in self.acts:
            self._end_get_stream(session)
            self._get_streams[session] = request.exchange
            self._http.begin(request.exchange, HTTPStatus.OK, self._headers(EVENT_STREAM))
        else:
            self._http.reply_empty(request.exchange, HTTPStatus.METHOD_NOT_ALLOWED)

    def _read_remaining_output(self, ended: Exit) -> None:
        self._http.pause()
        self.receive(0)

    # Our part.

    def _exchange_for(self, step: Step, request: HeldRequest) -> int | None:
        session = request.session
        if step.method and not step.is_automatic and META_SUBSCRIPTION in meta_of(step.message):
            return session.listens[-1].channel if session.listens else None
        if step.message is None or is_answer(step) or step.is_automatic:
            return request.channel
        is_unrelated = ON_GET in step.extra or request.is_done
        return self._get_streams.get(session) if is_unrelated else request.channel

    def _can_send(self, step: Step, request: HeldRequest) -> bool:
        act, session = act_of(step), request.session
        exchange = self._exchange_for(step, request)
        if act in _NOT_ON_HTTP or exchange is None or not self._http.is_open(exchange):
            return False
        if act is Act.EXPIRES:
            is_in_session = session.id is not None and bool(session.seen.agreement)
            return is_in_session and not self._http.has_begun(exchange)
        if act is Act.SUSPENDS_STREAM:
            return request.version == _PRIMING_VERSION
        # A reply would need the session's id, which a client may take only from the result.
        return not step.has_request or bool(session.seen.agreement)

    def _deliver(self, step: Step, request: HeldRequest) -> None:
        http, exchange = self._http, request.channel
        match act_of(step):
            case None:
                self._deliver_message(step, request)
            case Act.EXITS:
                self._go_away()
            case Act.DIES_MIDWAY:
                self._begin_stream(exchange, request)
                half, _ = pieces_of(
                    self._event(Step(self.answers.plain(request)), request, exchange)
                )
                http.write(exchange, half)
                self._go_away()
            case Act.BREAKS_STREAM:
                self._begin_stream(exchange, request)
                http.break_off(exchange)
            case Act.SUSPENDS_STREAM:
                self._begin_stream(exchange, request)
                event_id = self._new_event_id(exchange, _RETRY_SECONDS)
                retry = round(1000 * _RETRY_SECONDS)
                http.write(exchange, f"id: {event_id}\nretry: {retry}\ndata: \n\n".encode())
                http.end(exchange)
                self._suspended[event_id] = request
            case Act.EXPIRES:
                for each in self.requests:
                    if each.session is request.session and not http.has_begun(each.channel):
                        http.reply_empty(each.channel, HTTPStatus.NOT_FOUND)
                self._end_get_stream(request.session)

    def _deliver_message(self, step: Step, request: HeldRequest) -> None:
        http, exchange = self._http, self._exchange_for(step, request)
        assert exchange is not None
        is_last = bool(step.members) and "method" not in step.members[0]
        status = self._status(step, request) if is_answer(step) else HTTPStatus.OK
        is_streamed = Act.STREAMS in self.acts and status == HTTPStatus.OK
        if is_last and not (is_streamed or http.has_begun(exchange)):
            data = step.to_bytes()
            length = {"Content-Length": str(len(data))}
            http.begin(exchange, status, self._headers(JSON, request) | length)
        else:
            self._begin_stream(exchange, request)
            data = self._event(step, request, exchange)
        if step.split:
            first, data = pieces_of(data)
            http.write(exchange, first)
            http.pause()
        http.write(exchange, data)
        if is_last:
            http.end(exchange)

    def _status(self, step: Step, request: HeldRequest) -> int:
        code = member(step.message, "error").get("code")
        if step.extra.get(OBSTACLE) in (OLDER_ERA, NEWER_ERA) or self._refusal_for(request):
            return HTTPStatus.BAD_REQUEST
        return status_of(code, None) if type(code) is int and request.is_modern else HTTPStatus.OK

    def _headers(self, content_type: str, request: HeldRequest | None = None) -> dict[str, str]:
        acts = self.acts
        headers = {"Content-Type": content_type + "; charset=utf-8" * (Act.CHARSET in acts)}
        if request and request.method == "initialize" and Act.KEEPS_NO_SESSION not in acts:
            session = request.session
            stem = _ODD_SESSION_ID if Act.ODD_SESSION_ID in acts else "session-"
            headers[SESSION_ID] = session.id = f"{stem}{session.seen.number + 1}"
        if Act.CLOSES_CONNECTIONS in acts:
            headers["Connection"] = "close"
        return {name.lower() if Act.LOWER_CASE in acts else name: v for name, v in headers.items()}

    def _begin_stream(self, exchange: int, request: HeldRequest) -> None:
        if not self._http.has_begun(exchange):
            self._http.begin(exchange, HTTPStatus.OK, self._headers(EVENT_STREAM, request))
            if Act.EVENT_IDS in self.acts and request.version == _PRIMING_VERSION:
                self._http.write(
                    exchange, f"id: {self._new_event_id(exchange)}\ndata: \n\n".encode()
                )

    def _event(self, step: Step, request: HeldRequest, exchange: int) -> bytes:
        acts, data = self.acts, step.to_bytes()
        if Act.SEVERAL_LINES in acts:
            text = json.dumps(json.loads(data), indent=0, ensure_ascii=False)
            data = text.encode(errors="backslashreplace")
        fields = [(b"data", line) for line in data.split(b"\n")]
        if Act.BARE_EVENTS not in acts:
            fields.insert(0, (b"event", b"message"))
        if Act.EVENT_IDS in acts and not request.is_modern:
            fields.insert(0, (b"id", self._new_event_id(exchange).encode()))
        colon = b":" if Act.BARE_EVENTS in acts else b": "
        lines = [b": keep-alive", b""] * (Act.COMMENTS in acts) + [*map(colon.join, fields), b""]
        return b"".join(line + (b"\r\n" if Act.CRLF in acts else b"\n") for line in lines)

    def _new_event_id(self, exchange: int, retry_seconds: float | None = None) -> str:
        event_id = f"event-{next(self._event_numbers)}"
        detail = EventId(id=event_id, retry_seconds=retry_seconds)
        self._record_on(exchange, Record("event", detail=detail))
        return event_id

    def _end_get_stream(self, session: ServedSession) -> None:
        if session in self._get_streams:
            self._http.end(self._get_streams.pop(session))

    def _go_away(self) -> None:
        self._http.pause()
        self._http.stop_listening()
