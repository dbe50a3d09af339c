"""The server's part on Streamable HTTP.

A request with a wrong header is judged, and then served all the same, so that the run goes on.
"""

import json
from collections.abc import Sequence
from http import HTTPStatus

from ....core.vocabulary import HANDSHAKE_VERSIONS, META_SUBSCRIPTION, MODERN, Json, member
from ....core.wire import decode
from ....http import mirror
from ....http.headers import EVENT_STREAM, JSON, LAST_EVENT_ID, SESSION_ID
from ....http.statuses import status_of
from ...acts import NEWER_ERA, OBSTACLE, OLDER_ERA, ON_GET, STDIO_SETTINGS, Act, act_of
from ...budget import Budget
from ...judge.base import Outcome
from ...judge.client.judge import ClientJudge
from ...judge.client.messages import judge_headers, judge_mirror
from ...judge.client.profile import ClientProfile
from ...judge.client.sessions import Request, Session
from ...messages import is_modern, members_of, meta_of
from ...rules import RESUME_ID, RETRY_DELAY
from ...steps import Step
from ...transports.base import LIMITS, Ended, Output, pieces_of
from ...transports.serving.base import Closed, Event, HttpRequest
from ...transports.serving.http import HttpListener
from ..connection import WaitsInFull
from .answers import Answers
from .connection import ServerConnection, is_answer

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
        self._http = HttpListener(command)
        judge = ClientJudge(profile, is_http=True)
        super().__init__(self._http, judge, answers, budget, waits_in_full)
        #: The exchange of each session's GET stream.
        self._get_streams: dict[Session, int] = {}
        #: Each request whose stream we have ended, and when, by the id of its last event.
        self._suspended: dict[str, tuple[Request, float]] = {}
        #: The exchange that each event id was sent on.
        self._event_streams: dict[str, int] = {}
        #: The tools that the client has been shown, with what each wants in headers.
        self._tools: dict[str, mirror.Annotations] = {}

    # The client's part.

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Closed):
            self._on_hang_up(event.channel)
        elif isinstance(event, HttpRequest):
            self._on_request(event)

    def _on_hang_up(self, exchange: int) -> None:
        for request in self.judge.requests:
            request.is_cancelled |= request.channel == exchange and request.is_modern
        for session, stream in self._get_streams.items():
            if stream == exchange:
                session.questions = [q for q in session.questions if q.exchange != exchange]

    def _on_request(self, request: HttpRequest) -> None:
        messages = members_of(decode(request.body, LIMITS))
        session = self._session_of(request, messages)
        if session is None or session.ended_by is not None or session.is_closed:
            status = HTTPStatus.NOT_FOUND if session else HTTPStatus.METHOD_NOT_ALLOWED
            self._http.reply_empty(request.exchange, status)
            return
        if request.verb == "POST":
            self._on_post(request, session, messages)
            return
        for outcome in judge_headers(request, session):
            self.judge.record_outcome(outcome, session)
        if request.verb == "GET":
            self._on_get(request, session)
        elif request.verb == "DELETE" and session.id is not None:
            self.judge.note_close(session, self.now)
            is_refused = Act.REFUSES_DELETE in self.judge.acts
            status = HTTPStatus.METHOD_NOT_ALLOWED if is_refused else HTTPStatus.OK
            self._http.reply_empty(request.exchange, status)
            self._end_get_stream(session)
        else:
            self._http.reply_empty(request.exchange, HTTPStatus.METHOD_NOT_ALLOWED)

    def _session_of(self, request: HttpRequest, messages: list[Json]) -> Session | None:
        sessions, named = self.judge.sessions, request.headers.get(SESSION_ID)
        if found := next((each for each in sessions if named and each.id == named), None):
            return found
        if any(message.get("method") == "initialize" for message in messages):
            return self.judge.open_session()
        # The client's mistake, if it should have named the session, is judged by `judge_headers`.
        is_stateless = any(map(is_modern, messages))
        alike = [each for each in sessions if bool(each.offer) is not is_stateless]
        if alike or request.verb != "POST":
            return alike[-1] if alike else None
        return sessions[-1] if sessions and not is_stateless else self.judge.open_session()

    def _on_post(self, request: HttpRequest, session: Session, messages: list[Json]) -> None:
        outcomes = list(judge_headers(request, session))
        requests = self._on_output(Output(request.body, request.exchange), session)
        for each in requests:
            if each.is_modern:
                outcomes.append(judge_mirror(request, each.message, self._tools))
        for outcome in outcomes:
            if requests and requests[0].is_modern:
                self.judge.record_in_revision(outcome, MODERN)
            else:
                self.judge.record_outcome(outcome, session)
        if not requests:
            status = HTTPStatus.ACCEPTED if messages else HTTPStatus.BAD_REQUEST
            self._http.reply_empty(request.exchange, status)

    def _on_get(self, request: HttpRequest, session: Session) -> None:
        event_id = request.headers.get(LAST_EVENT_ID) or ""
        if self._suspended and event_id in self._event_streams:
            cause = "Resumed a stream with the id of an event on another, which is still open."
            is_others = self._http.is_open(self._event_streams[event_id])
            self.judge.record_outcome(
                Outcome(RESUME_ID, cause if is_others else None), session, rests_on_timing=True
            )
        if suspended := self._suspended.pop(event_id, None):
            resumed, since = suspended
            is_early = self.now - since < 0.8 * _RETRY_SECONDS
            cause = f"Resumed a stream sooner than its retry field of {_RETRY_SECONDS} s allows."
            self.judge.record_outcome(Outcome(RETRY_DELAY, cause if is_early else None), session)
            resumed.channel, resumed.is_done = request.exchange, False
            self._begin_stream(request.exchange, resumed)
            self._waiting.append(resumed)
            self._note_activity(is_ours=False)
        elif Act.OFFERS_GET in self.judge.acts:
            self._end_get_stream(session)
            self._get_streams[session] = request.exchange
            self._http.begin(request.exchange, HTTPStatus.OK, self._headers(EVENT_STREAM))
        else:
            self._http.reply_empty(request.exchange, HTTPStatus.METHOD_NOT_ALLOWED)

    def _read_remaining_output(self, ended: Ended) -> None:
        self._http.pause()
        self.receive(0)

    # Our part.

    def _exchange_for(self, step: Step, request: Request) -> int | None:
        session = request.session
        if step.method and not step.is_automatic and META_SUBSCRIPTION in meta_of(step.message):
            return session.listens[-1].channel if session.listens else None
        if step.message is None or is_answer(step) or step.is_automatic:
            return request.channel
        is_unrelated = ON_GET in step.extra or request.is_done
        return self._get_streams.get(session) if is_unrelated else request.channel

    def _can_send(self, step: Step, request: Request) -> bool:
        act, session = act_of(step), request.session
        exchange = self._exchange_for(step, request)
        if act in _NOT_ON_HTTP or exchange is None or not self._http.is_open(exchange):
            return False
        if act is Act.EXPIRES:
            is_in_session = session.id is not None and bool(session.agreement)
            return is_in_session and not self._http.has_begun(exchange)
        if act is Act.SUSPENDS_STREAM:
            return request.version == _PRIMING_VERSION
        # A reply would need the session's id, which a client may take only from the result.
        return not step.has_request or bool(session.agreement)

    def _deliver(self, step: Step, request: Request) -> None:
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
                event_id, retry = self._new_event_id(exchange), round(1000 * _RETRY_SECONDS)
                http.write(exchange, f"id: {event_id}\nretry: {retry}\ndata: \n\n".encode())
                http.end(exchange)
                self._suspended[event_id] = request, self.now
            case Act.EXPIRES:
                for each in self.judge.requests:
                    if each.session is request.session and not http.has_begun(each.channel):
                        http.reply_empty(each.channel, HTTPStatus.NOT_FOUND)
                self._end_get_stream(request.session)

    def _deliver_message(self, step: Step, request: Request) -> None:
        http, exchange = self._http, self._exchange_for(step, request)
        assert exchange is not None
        is_last = bool(step.members) and "method" not in step.members[0]
        status = self._status(step, request) if is_answer(step) else HTTPStatus.OK
        if is_answer(step) and request.method == "tools/list":
            self._tools |= mirror.annotated_tools(member(step.message, "result"))
        is_streamed = Act.STREAMS in self.judge.acts and status == HTTPStatus.OK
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

    def _status(self, step: Step, request: Request) -> int:
        code = member(step.message, "error").get("code")
        if step.extra.get(OBSTACLE) in (OLDER_ERA, NEWER_ERA) or self._refusal_for(request):
            return HTTPStatus.BAD_REQUEST
        return status_of(code, None) if type(code) is int and request.is_modern else HTTPStatus.OK

    def _headers(self, content_type: str, request: Request | None = None) -> dict[str, str]:
        acts = self.judge.acts
        headers = {"Content-Type": content_type + "; charset=utf-8" * (Act.CHARSET in acts)}
        if request and request.method == "initialize" and Act.KEEPS_NO_SESSION not in acts:
            session = request.session
            stem = _ODD_SESSION_ID if Act.ODD_SESSION_ID in acts else "session-"
            headers[SESSION_ID] = session.id = f"{stem}{session.number + 1}"
        if Act.CLOSES_CONNECTIONS in acts:
            headers["Connection"] = "close"
        return {name.lower() if Act.LOWER_CASE in acts else name: v for name, v in headers.items()}

    def _begin_stream(self, exchange: int, request: Request) -> None:
        if not self._http.has_begun(exchange):
            self._http.begin(exchange, HTTPStatus.OK, self._headers(EVENT_STREAM, request))
            if Act.EVENT_IDS in self.judge.acts and request.version == _PRIMING_VERSION:
                self._http.write(
                    exchange, f"id: {self._new_event_id(exchange)}\ndata: \n\n".encode()
                )

    def _event(self, step: Step, request: Request, exchange: int) -> bytes:
        acts, data = self.judge.acts, step.to_bytes()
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

    def _new_event_id(self, exchange: int) -> str:
        event_id = f"event-{len(self._event_streams) + 1}"
        self._event_streams[event_id] = exchange
        return event_id

    def _end_get_stream(self, session: Session) -> None:
        if session in self._get_streams:
            self._on_hang_up(self._get_streams[session])
            self._http.end(self._get_streams.pop(session))

    def _go_away(self) -> None:
        self._http.pause()
        self._http.stop_listening()
