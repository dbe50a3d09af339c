"""What a server puts on each of one client's HTTP streams.

A stream that is resumed keeps the name of the exchange that began it, so "the request's own stream"
means the same before and after a break.
"""

from ...core.vocabulary import CLIENT, MODERN_VERSIONS, SERVER, Json
from .. import rules
from ..exchanges import SeenExchange
from ..messages import SWITCHES, digest, params_of
from ..requests import SeenRequest
from ..run import Complaint, unless
from ..session import SeenSession
from ..tasks import may_begin_task

#: Seconds after which whatever a call has caused is taken to have arrived.
_QUIET_SECONDS = 1.0


class Streams:
    def __init__(self, session: SeenSession) -> None:
        self._session = session
        self.open_gets: set[SeenExchange] = set()
        #: A GET stream has ended, and may have taken a notification with it.
        self.has_gap = False
        #: The stream on which each event id first came.
        self._carriers: dict[str, SeenExchange] = {}
        #: The stream on which each notification has come since the latest call, by its digest.
        self._notified: dict[str, SeenExchange] = {}
        self._calls: list[SeenRequest] = []
        #: The calls during which some notification came on two streams.
        self._doubled: set[SeenRequest] = set()
        #: The latest request that switched a subscription or the log level.
        self._switch: SeenRequest | None = None
        self._are_switches_in_order = self._was_quiet_at_switch = True

    def note_request(self, request: SeenRequest) -> None:
        run = self._session.run
        if request.method == "tools/call":
            self._calls = [*(call for call in self._calls if call.answer is None), request]
            self._notified.clear()
            run.busy_until = max(run.busy_until, run.now + request.duration + _QUIET_SECONDS)
        elif request.method in SWITCHES:
            self._are_switches_in_order &= self._switch is None or self._switch.answer is not None
            self._switch, self._was_quiet_at_switch = request, run.now >= run.busy_until

    def follows_switches(self, carrier: SeenExchange) -> bool:
        """Whether the server had taken in every switch when it sent what is on this stream."""
        switch = self._switch
        if not (self._session.id and self._are_switches_in_order):
            return False
        if switch is None:
            return True
        # A GET stream may lag, so it counts only if no call was running at the switch.
        causes = carrier.requests or (self._calls[-1:] if self._was_quiet_at_switch else [])
        return any(switch.answered_at < each.sent_at for each in causes)

    def note_event(self, carrier: SeenExchange, event_id: str) -> None:
        if carrier.revision in MODERN_VERSIONS or (carrier.step and carrier.step.header_mistake):
            return
        carrier.has_event_id, earlier = True, self._carriers.get(event_id)
        self._carriers.setdefault(event_id, carrier)
        if carrier.is_resumed:  # An empty event may name the point of resumption once more.
            carrier.replays = earlier
        else:
            cause = "Gave two events the same id."
            complaint = unless(earlier is None, cause, is_advice=not self._session.id)
            self._session.judge(rules.EVENT_ID, complaint, SERVER, carrier.subject)

    def is_replay(self, carrier: SeenExchange) -> bool:
        """Whether the current message has come before. If so, no other fault is found in it."""
        earlier, carrier.replays = carrier.replays, None
        if earlier is not None:
            what = "that the client had had" if earlier is carrier else "of another stream"
            complaint = Complaint(f"Replayed an event {what}.")
            self._session.judge(rules.SENT_ONCE, complaint, SERVER, carrier.subject)
        return earlier is not None

    def note_response(self, carrier: SeenExchange, response: Json) -> None:
        request = self._session.requests[CLIENT].find(response.get("id"))
        is_own = any(str(each.id) == str(response.get("id")) for each in carrier.requests)
        is_astray = not is_own and (request is not None or carrier.step is None)
        complaint = unless(not is_astray, f"Sent a response on {_name_of(carrier)}.")
        self._session.judge(rules.OWN_STREAM, complaint, SERVER, request)

    def note_notification(
        self, carrier: SeenExchange, message: Json, about: SeenRequest | None
    ) -> None:
        """`about` is the request that it reports on, or the listen that it names."""
        self._judge_once(carrier, message)
        if about is None or may_begin_task(about.message):
            return
        token = params_of(message).get("progressToken")
        is_own = about in carrier.requests or (
            token is not None and any(each.token == token for each in carrier.requests)
        )
        if carrier.step is None and not about.is_modern:
            about.has_news_on_get = True  # A fault only if its POST turns out to be a stream.
            return
        cause = f"Sent {message['method']} on {_name_of(carrier)}."
        rule = rules.OWN_STREAM if about.is_modern else rules.RELATED_STREAM
        self._session.judge(rule, unless(is_own, cause), SERVER, about)

    def note_question(self, carrier: SeenExchange) -> None:
        """For a request for a sample or a form, which only a tool call has reason to make."""
        running = self._session.requests[CLIENT].running
        if carrier.step is None and running == self._calls == running[:1] and running:
            running[0].has_news_on_get |= not may_begin_task(running[0].message)

    def _judge_once(self, carrier: SeenExchange, message: Json) -> None:
        """Two notifications may be equal, so this has to happen in two calls that run alone."""
        run = self._session.run
        run.judged.add(rules.SENT_ONCE)
        earlier = self._notified.setdefault(digest(message), carrier)
        if earlier is carrier or (earlier.step and carrier.step) or len(self._calls) != 1:
            return
        if "progressToken" in params_of(message) or not run.has_several_clients:
            self._doubled.add(self._calls[0])
        if len(self._doubled) > 1:
            complaint = Complaint(
                f"Sent one {message['method']} on two streams.", rests_on_timing=True
            )
            self._session.judge(rules.SENT_ONCE, complaint, SERVER, self._calls[0])

    def note_reply(self, exchange: SeenExchange) -> None:
        session, reply = self._session, exchange.reply
        for request in exchange.requests:
            session.unended.pop(request, None)
            if reply.is_stream and request.answer is not None:
                session.run.judged.add(rules.RESUME if request.is_dropped else rules.STREAM_ENDS)
            if reply.is_stream and request.has_news_on_get:
                cause = "Sent a request's progress or question on a GET stream, and not on its own."
                complaint = Complaint(cause, rests_on_timing=True)
                session.judge(rules.RELATED_STREAM, complaint, SERVER, request)
            if request.is_dropped and request.answer is None and not reply.is_resumable:
                cause = "Gave a stream event ids, and refused to resume it."
                session.judge(rules.RESUME, Complaint(cause, is_advice=True), SERVER, request)
        if exchange.verb == "DELETE" and reply.status is not None:
            cause = f"Answered {reply.status} to the DELETE of a session."
            is_right = reply.status < 500 or reply.status == 501
            session.judge(rules.DISCONNECT, unless(is_right, cause), SERVER, exchange.subject)


def _name_of(carrier: SeenExchange) -> str:
    return "a GET stream" if carrier.step is None else "the stream of another request"
