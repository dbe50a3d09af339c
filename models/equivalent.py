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
    "client REQUEST from DISCONNECTED: do enter_early_request": "nothing is hasty with no answer",
    "server REQUEST from DISCONNECTED|INITIALIZING: do enter_early_request": (
        "only ping gets through, and ping is never hasty"
    ),
    "* EOF *: add the source CLOSED": "nobody fires it for an output that has ended",
    "either STOP *: add the source CLOSED": "shutdown() does not fire the machine once closed",
    "either DRAINED *: add the source *": "it is fired only in SHUTDOWN",
}

#: The same for mutants of the guards, by their whole names.
GUARD_REASONS: dict[str, str] = {}
