"""The whole lifecycle of an MCP connection, as one table.

    DISCONNECTED --initialize--> INITIALIZING --initialized--> READY
          \\_____________________________|_______________________/
                                        | shutdown
                                     SHUTDOWN --close--> CLOSED

The client offers a version and its capabilities with `initialize`. The server answers with its
own, or rejects the offer, which leaves the client free to try again. The client confirms with
`notifications/initialized`, and from then on ordinary traffic takes the `operate` edges. No message
ends a connection: one side closes its output or decides to stop, the work in flight drains, and
the connection is closed. Revision 2026-07-28 skips all of the opening. Each of its requests says
what it needs in its own `_meta`, is judged by that in any open state, and changes no state.

Each message is put to this table exactly once. Its kind, its sender and the current state select
one row. The row's rules are its guards: if none stops the message, the effect runs and the state
moves to the destination. If one does, the state stays as it was.

Rows know who *sent* a message, never whether we are sending or receiving it. So the same rows
judge for a server, for a client, and for an observer who is neither. They differ only in what
follows a broken rule. If the message is our own, the call raises and nothing is sent. The peer's
is refused, dropped or served, as the rule says. An observer reports it.

`lifecycle.py` turns these rows into the `transitions` machine. The diagrams and the rule reference
are drawn from them too.
"""

from collections.abc import Callable, Mapping

from attrs import frozen

from . import effects
from .connection import Connection, ConnectionState
from .message import Kind, Message
from .rules import capabilities as declared
from .rules import framing, handshake, modern, requests, tasks
from .rules.base import GuardedRule
from .vocabulary import CLIENT, SERVER, Side


@frozen(eq=False)
class Edge:
    """One row. A `sender` of `None` is either side, and a `destination` of `None` is no move."""

    trigger: str
    sender: Side | None
    kind: Kind
    sources: tuple[ConnectionState, ...]
    destination: ConnectionState | None
    rules: tuple[GuardedRule, ...]
    effect: Callable[[Connection, Message], None] = effects.nothing


DISCONNECTED, INITIALIZING, READY, SHUTDOWN, CLOSED = ConnectionState
OPEN = (DISCONNECTED, INITIALIZING, READY)
LIVE = (*OPEN, SHUTDOWN)
EITHER = STAY = None

# Rules run in order, and the first that stops a message names its error.
_ANY_REQUEST = (
    requests.in_flight_limit,
    declared.method_known,
    declared.negotiated_only,
    requests.progress_token,
)
_CLIENT_REQUEST = (requests.id_fresh, *_ANY_REQUEST, declared.log_bad_level, declared.task_gate)
_SERVER_REQUEST = (
    requests.id_fresh,
    *_ANY_REQUEST,
    declared.task_gate,
    declared.sampling_tools,
    declared.sampling_context,
    declared.elicitation_mode,
)
_SERVED = (declared.declare_capability, declared.stable_lists)
_TASK_SHOWN = (tasks.task_fields, tasks.task_states)

# fmt: off
EDGES = (
    # Opening.
    Edge("initialize", CLIENT, Kind.INITIALIZE, (DISCONNECTED,), INITIALIZING,
         (handshake.initialize_first, requests.id_fresh, handshake.initialize_hint,
          handshake.missing_capability),
         effects.record_offer),
    Edge("initialize", CLIENT, Kind.INITIALIZE, (INITIALIZING, READY), STAY,
         (handshake.agreement_stands, handshake.initialize_once, requests.id_fresh),
         effects.enter_request),
    Edge("initialize", SERVER, Kind.AGREEMENT, (INITIALIZING, READY, SHUTDOWN), STAY,
         (handshake.initialize_result, handshake.version_answer, handshake.version_disconnect,
          handshake.agreement_stands),
         effects.record_agreement),
    Edge("reject", SERVER, Kind.REJECTION, (INITIALIZING,), DISCONNECTED,
         (),
         effects.forget_offer),
    Edge("initialized", CLIENT, Kind.INITIALIZED, (INITIALIZING,), READY,
         (handshake.initialized_order,),
         effects.confirm),
    Edge("initialized", CLIENT, Kind.INITIALIZED, (DISCONNECTED, READY, SHUTDOWN), STAY,
         (handshake.initialized_order,),
         effects.confirm),

    # Requests and their answers.
    Edge("operate", CLIENT, Kind.REQUEST, (READY,), STAY,
         _CLIENT_REQUEST,
         effects.enter_request),
    Edge("operate", EITHER, Kind.RESPONSE, LIVE, STAY,
         (requests.response_id, requests.answer_once, requests.cancel_stop, *_SERVED,
          tasks.task_created, *_TASK_SHOWN, tasks.task_outcome, tasks.task_cancel, tasks.task_meta),
         effects.settle_request),
    Edge("operate", CLIENT, Kind.MODERN_REQUEST, OPEN, STAY,
         (modern.request_meta, modern.version_reject, requests.id_not_pending, *_ANY_REQUEST,
          declared.log_bad_level, handshake.missing_capability, tasks.task_extension,
          modern.client_info),
         effects.enter_request),
    Edge("operate", SERVER, Kind.MODERN_RESPONSE, LIVE, STAY,
         (requests.answer_once, modern.request_meta, modern.version_reject, modern.discover,
          modern.result_type, modern.mrtr_methods, modern.mrtr_shape, modern.mrtr_declared,
          declared.sampling_context, modern.cache_hints, modern.server_info, modern.error_code,
          modern.listen_ack_first, *_SERVED, tasks.task_extension, tasks.task_created,
          *_TASK_SHOWN, tasks.task_outcome, tasks.task_keys),
         effects.settle_modern_request),
    Edge("operate", SERVER, Kind.REQUEST, (READY,), STAY,
         _SERVER_REQUEST,
         effects.enter_request),

    # Requests before the handshake is complete. These rules let `ping` through.
    Edge("operate", CLIENT, Kind.REQUEST, (DISCONNECTED,), STAY,
         (handshake.initialize_first, requests.id_fresh, requests.in_flight_limit,
          declared.negotiated_only, requests.progress_token),
         effects.enter_request),
    Edge("operate", CLIENT, Kind.REQUEST, (INITIALIZING,), STAY,
         (handshake.client_waits, handshake.send_initialized, *_CLIENT_REQUEST),
         effects.enter_early_request),
    Edge("operate", SERVER, Kind.REQUEST, (DISCONNECTED, INITIALIZING), STAY,
         (modern.direction, handshake.server_waits, requests.id_fresh, requests.progress_token),
         effects.enter_request),

    # Notifications.
    Edge("operate", EITHER, Kind.PROGRESS, LIVE, STAY,
         (requests.progress_live, requests.cancel_silence, requests.progress_stops,
          requests.progress_increases),
         effects.record_progress),
    Edge("operate", EITHER, Kind.CANCEL, LIVE, STAY,
         (requests.cancel_not_initialize, requests.cancel_target, requests.cancel_race),
         effects.cancel_request),
    Edge("operate", SERVER, Kind.LOG, LIVE, STAY,
         (handshake.server_waits, declared.declare_capability, declared.log_bad_level,
          declared.log_threshold),
         effects.note_notification),
    Edge("operate", SERVER, Kind.MODERN_LOG, LIVE, STAY,
         (requests.cancel_silence, declared.declare_capability, declared.log_bad_level,
          modern.log_opt_in),
         effects.note_notification),
    Edge("operate", SERVER, Kind.STREAMED, LIVE, STAY,
         (requests.cancel_silence, modern.listen_id, modern.listen_ack_first,
          modern.listen_filter, *_TASK_SHOWN, tasks.task_outcome, tasks.task_keys),
         effects.record_streamed),
    Edge("operate", EITHER, Kind.NOTIFICATION, LIVE, STAY,
         (declared.method_known, handshake.initialize_first, handshake.server_waits,
          declared.negotiated_only, declared.updated_subscribed, *_TASK_SHOWN),
         effects.record_notification),

    # Whatever is not one plain message. A batch's members are then judged one by one.
    Edge("operate", EITHER, Kind.BATCH, LIVE, STAY,
         (framing.batch_no_initialize, framing.no_batch, framing.message_limit)),
    Edge("operate", EITHER, Kind.ANONYMOUS, LIVE, STAY,
         (requests.notification_one_way,)),
    Edge("operate", EITHER, Kind.MALFORMED, LIVE, STAY,
         (framing.message_limit, framing.utf8, framing.stdio_lines, framing.jsonrpc,
          framing.id_type, framing.response_shape)),

    # Closing. It can begin in any live state, and beginning again is harmless.
    Edge("shutdown", CLIENT, Kind.EOF, LIVE, SHUTDOWN,
         (handshake.send_initialized, handshake.unanswered),
         effects.end_direction),
    Edge("shutdown", SERVER, Kind.EOF, LIVE, SHUTDOWN,
         (handshake.unanswered,),
         effects.end_direction),
    Edge("shutdown", EITHER, Kind.STOP, LIVE, SHUTDOWN,
         ()),
    Edge("initialize", CLIENT, Kind.INITIALIZE, (SHUTDOWN,), STAY,
         (handshake.shutting_down,)),
    Edge("operate", CLIENT, Kind.REQUEST, (SHUTDOWN,), STAY,
         (handshake.shutting_down,)),
    Edge("operate", SERVER, Kind.REQUEST, (SHUTDOWN,), STAY,
         (modern.direction, handshake.shutting_down)),
    Edge("operate", CLIENT, Kind.MODERN_REQUEST, (SHUTDOWN,), STAY,
         (handshake.shutting_down,)),
    Edge("close", EITHER, Kind.DRAINED, (SHUTDOWN,), CLOSED,
         ()),
)
# fmt: on

#: No row leaves CLOSED, and a message that finds no row breaks this rule.
NO_EDGE = handshake.after_close

#: Once a rule has been broken, an observer leaves these unjudged: they would tell of it again.
CONSEQUENCES: Mapping[GuardedRule, tuple[GuardedRule, ...]] = {
    handshake.initialize_first: (
        handshake.client_waits,
        handshake.send_initialized,
        handshake.server_waits,
        handshake.initialized_order,
    ),
    handshake.initialized_order: (handshake.send_initialized, handshake.server_waits),
    requests.response_id: (handshake.unanswered,),
}

RULES: Mapping[str, GuardedRule] = {
    rule.id: rule for rule in (*(rule for edge in EDGES for rule in edge.rules), NO_EDGE)
}
