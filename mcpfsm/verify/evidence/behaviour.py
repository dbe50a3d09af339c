"""What a peer did with each of our messages, for its diagram.

Only what is certain is kept. Where a reaction could be to either of two messages, or could be a
handler's doing and not the lifecycle's, the message is left out.
"""

from collections.abc import Iterator

from ...core.connection import ConnectionState
from ...core.message import Kind
from ...core.methods import INPUT_METHODS, METHODS
from ...core.rules.base import Rule
from ...core.table import RULES
from ...core.vocabulary import CLIENT, SERVER, Json
from ...monitor.acts import MISTAKE
from ...monitor.answers import is_served_elsewhere
from ...monitor.excuses import mistakes_of_form
from ...monitor.messages import INITIALIZED, LOG, is_modern, names_unknown_version
from ...monitor.requests import SeenRequest
from ...monitor.session import SeenSession
from ...monitor.steps import Step
from ..messages import NOT_JSON
from .reactions import PeerInput, PeerReaction, input_of


def input_of_client(
    step: Step, state: ConnectionState, kind: str, broken: list[Rule]
) -> PeerInput | None:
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


def input_of_server(step: Step, state: ConnectionState) -> PeerInput:
    if isinstance(step.message, list):
        return PeerInput(state, "batch", PeerReaction.SERVED)
    if not step.has_request:
        return PeerInput(
            state, "log" if step.method == LOG else "notification", PeerReaction.SERVED
        )
    if MISTAKE in step.extra:
        return PeerInput(state, "request [negotiated-only]", PeerReaction.REFUSED)
    if step.method in ("ping", *INPUT_METHODS):
        return PeerInput(state, str(step.method), PeerReaction.SERVED)
    return PeerInput(state, "request [method-known]", PeerReaction.REFUSED)


def reactions_of_server(
    session: SeenSession, sent: list[SeenRequest], inputs: list[PeerInput | None]
) -> Iterator[tuple[PeerInput, PeerReaction]]:
    by_step = {request.step: request for request in sent}
    for index, given in enumerate(inputs):
        if given is None or index in session.run.unclear_steps:
            continue
        if session.run.steps[index].message is None:
            yield from [(given, PeerReaction.SERVED)] * (SERVER in session.ended)
        elif reaction := _reaction(session, index, given, by_step.get(index)):
            yield given, reaction


def _reaction(
    session: SeenSession, index: int, given: PeerInput, request: SeenRequest | None
) -> PeerReaction | None:
    run, is_lawful = session.run, given.in_table is PeerReaction.SERVED
    step, is_refused = run.steps[index], index in run.refused_steps
    if request is not None and request.cancel_step is not None:
        return None
    if request is not None and "result" in (request.answer or {}):
        return PeerReaction.SERVED
    if is_refused or (request is not None and request.answer):
        is_known_good = request is None or step.is_plain or step.method == "initialize"
        is_known_good |= request is not None and is_served_elsewhere(request, session)
        is_known_good |= isinstance(step.message, list) and is_refused
        is_foreign = Kind.MODERN_REQUEST.value in given.kind and not run.known.speaks_modern
        return PeerReaction.REFUSED if is_known_good or is_foreign or not is_lawful else None
    if index > session.requests[CLIENT].last_answered_step:
        return None  # It may not have been read.
    if request is None:
        return PeerReaction.SERVED if is_lawful else PeerReaction.IGNORED
    return PeerReaction.IGNORED if request.is_done and not is_lawful else None
