"""What the client can name in its next move: its requests so far, and the server's questions."""

from attrs import Factory, define

from ....core.vocabulary import CLIENT, SERVER, Json, RequestId
from ....monitor.judge import SeenRecord
from ....monitor.requests import SeenRequest, SeenRequests
from ....monitor.session import SeenSession
from ...messages import FIRST_ID


@define
class Sent:
    """The monitor says what is open. It keeps nothing of what has ended, which a move may name."""

    _session: SeenSession
    sent: list[SeenRequest] = Factory(list)
    by_id: dict[RequestId, list[SeenRequest]] = Factory(dict)
    #: Those that ended in `input_required`, and have not been tried again.
    wanting_input: list[SeenRequest] = Factory(list)

    def note(self, seen: SeenRecord) -> None:
        for request in seen.requests if seen.sender is CLIENT else ():
            self.sent.append(request)
            self.by_id.setdefault(request.id, []).append(request)
        for request in seen.answered if seen.sender is SERVER else ():
            if request.result.get("resultType") == "input_required":
                self.wanting_input.append(request)

    def ended(self) -> list[SeenRequest]:
        """The latest requests that a cancel may yet name, since it can cross their end."""
        answered = [
            request
            for request in self.sent[-4:]
            if all(each.answer and each.method != "initialize" for each in self.by_id[request.id])
        ]
        return answered + self._session.requests[CLIENT].cancelled[-1:]

    def fresh_id(self) -> int:
        number = FIRST_ID + len(self.sent)
        while number in self.by_id:
            number += 1
        return number

    @property
    def _asked(self) -> SeenRequests:
        return self._session.requests[SERVER]

    @property
    def questions(self) -> list[Json]:
        """The server's own requests that have no reply yet."""
        return [each.message for each in self._asked.awaited]

    @property
    def withdrawn(self) -> list[Json]:
        """The questions that the server has since cancelled. A reply may still cross the cancel."""
        return [each.message for each in self._asked.cancelled]

    def shareable_id(self) -> RequestId | None:
        """The id of one of the server's open requests that the client has not used itself."""
        return next((each.id for each in self._asked.awaited if each.id not in self.by_id), None)

    def has_asked_since(self, request: SeenRequest) -> bool:
        """Whether the server has asked something that may hold this request up."""
        return self._asked.count > request.questions_before
