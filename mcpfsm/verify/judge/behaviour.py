"""Following what a server does with each of the client's messages, for its diagram.

Only what is certain is kept. Where a reaction could be to either of two messages, or could be a
handler's doing and not the lifecycle's, the message is left out.
"""

from collections.abc import Iterator

from attrs import Factory, define

from ...core.connection import ConnectionState
from ...core.methods import METHODS
from ...core.rules.base import Rule
from ...core.table import RULES
from ...core.vocabulary import MODERN, Json
from ..messages import INITIALIZED, NOT_JSON, is_modern, names_unknown_version
from ..steps import Step
from .mistakes import mistakes_of_form
from .profile import Profile
from .reactions import Input, Reaction, input_of
from .requests import Requests, SentRequest


def classify(step: Step, state: ConnectionState, kind: str, broken: list[Rule]) -> Input | None:
    """`kind` is what the table calls the step, and `broken` the rules that an observer saw."""
    message = step.message
    if step.header_mistake or step.padding or any(mistakes_of_form(step)):
        return None
    if isinstance(message, str):
        is_text = message == NOT_JSON
        return input_of(state, "text", broken, expects_answer=True) if is_text else None
    if isinstance(message, list):
        return input_of(state, "batch", broken, expects_answer=True) if step.has_request else None
    if message is None:
        return input_of(state, kind, (), expects_answer=False)
    if step.method is None or not _is_well_formed(message):
        return None
    # An observer cannot know these: the first may be an extension, the second a later revision.
    if step.method not in METHODS:
        broken = [*broken, RULES["method-known"]]
    elif names_unknown_version(message):
        broken = [*broken, RULES["version-reject"]]
    elif step.method == INITIALIZED and state is not ConnectionState.INITIALIZING:
        broken = [RULES["initialized-order"]]
    elif step.method == "ping" and not is_modern(message):
        kind = "ping"
    return input_of(state, kind, broken, expects_answer=step.has_request)


def _is_well_formed(message: Json) -> bool:
    is_notification = str(message["method"]).startswith("notifications/")
    has_id = type(message.get("id")) in (int, str)
    return "jsonrpc" in message and (has_id or "id" not in message) and has_id != is_notification


@define
class Behaviour:
    _profile: Profile
    _requests: Requests
    #: The steps that were refused by an HTTP status, or by an error with no id.
    refused: set[int] = Factory(set)
    #: The steps whose outcome says nothing of their kind.
    unclear: set[int] = Factory(set)

    def note_anonymous_error(self, candidates: list[int]) -> None:
        (self.refused if len(candidates) == 1 else self.unclear).update(candidates)

    def reactions(
        self, script: list[Step], inputs: list[Input | None], *, has_ended: bool
    ) -> Iterator[tuple[Input, Reaction]]:
        by_step = {request.step: request for request in self._requests.sent}
        for index, (step, given) in enumerate(zip(script, inputs, strict=True)):
            if given is None or index in self.unclear:
                continue
            if step.message is None:
                yield from [(given, Reaction.SERVED)] * has_ended
            elif reaction := self._reaction(index, step, given, by_step.get(index)):
                yield given, reaction

    def _reaction(
        self, index: int, step: Step, given: Input, request: SentRequest | None
    ) -> Reaction | None:
        is_lawful = given.in_table is Reaction.SERVED
        if request is not None and request.cancel_step is not None:
            return None
        if request is not None and "result" in (request.answer or {}):
            return Reaction.SERVED
        if index in self.refused or (request is not None and request.answer):
            is_known_good = request is None or step.is_plain or step.method == "initialize"
            is_known_good |= request is not None and self._profile.serves(request.message)
            is_known_good |= isinstance(step.message, list) and index in self.refused
            is_foreign = MODERN in given.kind and not self._profile.speaks_modern
            return Reaction.REFUSED if is_known_good or is_foreign or not is_lawful else None
        if index > self._requests.last_answered_step:
            return None  # It may not have been read.
        if request is None:
            return Reaction.SERVED if is_lawful else Reaction.IGNORED
        return Reaction.IGNORED if request.is_done and not is_lawful else None
