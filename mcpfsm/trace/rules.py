"""The ways in which a connection fails though each of its messages may be sound.

The specification has no word on most of these. They rank as `must` all the same, because nothing
works after one. Their side is the one at which the connection stopped, which need not be at fault:
a command that is not found counts for the server.
"""

from collections.abc import Mapping

from ..core.rules.base import Rule, levels
from ..core.vocabulary import VERSIONS

_FATAL = levels(must=VERSIONS)

NOT_RUNNABLE = Rule(
    "command-runs",
    summary="The server's command exists and can be run.",
    fix="Give the program's full path, with its arguments apart from it, and make it executable. "
    "A host does not have your shell's PATH.",
    levels=_FATAL,
)
UNREACHABLE = Rule(
    "server-reachable",
    summary="The server's URL can be reached.",
    fix="Check that the server is running, and the URL's scheme, host and port.",
    levels=_FATAL,
)
SERVER_EXIT = Rule(
    "server-exit",
    summary="The server runs until the client ends the connection.",
    fix="Put right what the server reports. To see all of it, run its command in a terminal, "
    "with the host's environment.",
    levels=_FATAL,
)
TIMEOUT = Rule(
    "host-timeout",
    summary="The server answers before the host stops waiting.",
    fix="Answer sooner, or raise the host's timeout. Put slow start-up work, such as a download, "
    "after the handshake, and report progress in a long call.",
    levels=_FATAL,
)
NO_COMMON_VERSION = Rule(
    "common-version",
    summary="The two sides have a protocol version in common.",
    fix="Have the server answer with the offered version if it can speak it, or upgrade the side "
    "that is older.",
    levels=_FATAL,
    section="basic/lifecycle#version-negotiation",
)
OPENING_REFUSED = Rule(
    "opening-refused",
    summary="The requests that open a connection get results.",
    fix="Put right what the error names.",
    levels=_FATAL,
)
MESSAGE_REJECTED = Rule(
    "message-rejected",
    summary="The host accepts each of the server's messages.",
    fix="Write only JSON-RPC messages to stdout, give each response its request's id, and send "
    "nothing in reply to a notification.",
    levels=_FATAL,
)
HTTP_STATUS = Rule(
    "http-status",
    summary="An HTTP request gets no error status. This covers those that no other rule explains.",
    fix="Look up the request in the server's own log.",
    levels=_FATAL,
)
FAILED = Rule(
    "connection-failed",
    summary="The connection works. This covers a failure that no other rule explains.",
    fix="Put right what the host reports.",
    levels=_FATAL,
)

CONNECTION_RULES: Mapping[str, Rule] = {
    rule.id: rule
    for rule in (
        NOT_RUNNABLE,
        UNREACHABLE,
        SERVER_EXIT,
        TIMEOUT,
        NO_COMMON_VERSION,
        OPENING_REFUSED,
        MESSAGE_REJECTED,
        HTTP_STATUS,
        FAILED,
    )
}
