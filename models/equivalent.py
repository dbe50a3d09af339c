"""The mutants that no input can tell from the table, as patterns of their names, and why."""

_ONLY_REFUSES = "the row exists to refuse, so it never has its effect or reaches its destination"

REASONS = {
    "* from SHUTDOWN: do *": _ONLY_REFUSES,
    "* INITIALIZE from SHUTDOWN: go to *": _ONLY_REFUSES,
    "*REQUEST from SHUTDOWN: go to *": _ONLY_REFUSES,
    "either MALFORMED *: go to *": _ONLY_REFUSES,
    "server AGREEMENT *: add the source DISCONNECTED": "with no offer it is a plain response",
    "server AGREEMENT *: add the source CLOSED": "no offer is in flight once closed",
    "server REJECTION *: add the source *": "in any other state the error is a plain response",
    "client INITIALIZED from INITIALIZING: add the source DISCONNECTED": (
        "with no initialize result, initialized-order stops it"
    ),
    "client INITIALIZED from INITIALIZING: add the source READY": "from READY to READY is to stay",
    "client REQUEST from DISCONNECTED: do enter_early_request": "nothing is early with no answer",
    "server REQUEST from DISCONNECTED|INITIALIZING: do enter_early_request": (
        "only ping gets through, and ping is never early"
    ),
    "* EOF *: add the source CLOSED": "nobody fires it for an output that has ended",
    "either STOP *: add the source CLOSED": "shutdown() does not fire the machine once closed",
    "either DRAINED *: add the source *": "it is fired only in SHUTDOWN",
}

_SHORT_CUT = "it only saves time: the rest of the guard gives the same answer"
_FOR_MYPY = "the message's kind implies that it has a request, which mypy cannot know"
_OWN_LOG = "`log()` looks at this first, and a received log is matched only to such a request"

#: The same for mutants of the guards.
GUARD_REASONS = {
    "in_flight_limit: drop message.method in _SUBSCRIBING *": _SHORT_CUT,
    "answer_once: never if message.request is not None *": _SHORT_CUT,
    "cancel_stop: never if message.request is not None": _SHORT_CUT,
    "declare_capability: never if message.is_response and *": _SHORT_CUT,
    "declare_capability: drop message.is_response from *": "`log()` has checked our own logs",
    "sampling_context: never if message.is_response and *": _SHORT_CUT,
    "task_created: never if 'task' not in message.body *": _SHORT_CUT,
    "task_extension: drop {} from *": "it is there for mypy: `None` declares nothing either",
    "stable_lists: drop message.request is None *": _FOR_MYPY,
    "request_meta: drop request is None *": _FOR_MYPY,
    "_result: drop request is None *": _FOR_MYPY,
    "_is_of_an_extension: drop request.ending is not None *": (
        "a received message is matched only to a request in flight"
    ),
    "progress_stops: drop ended is Ending.CANCELLED *": "`cancel_silence` has stopped it",
    "log_opt_in: drop not request.ending *": _OWN_LOG,
    "log_opt_in: drop reaches(*": _OWN_LOG,
}
