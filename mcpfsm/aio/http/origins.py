"""The `Host` and `Origin` checks, which keep web pages away from a server on the user's machine."""

import re
from collections.abc import Iterable

from ...core.wire import quote
from .asgi import Headers, Refusal

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_HOST = re.compile(r"\*|([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?", re.ASCII)
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?", re.ASCII)


class AllowList:
    """Loopback is always allowed. A host with no port allows every port, and `*` allows all."""

    def __init__(self, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._hosts = _entries(hosts, _HOST, "a host, such as mcp.example.com")
        self._hosts |= {name.encode() for name in _LOOPBACK}
        self._origins = _entries(origins, _ORIGIN, "an origin, such as https://app.example.com")
        self._local_origins = {
            f"{scheme}://{name}".encode() for scheme in ("http", "https") for name in _LOOPBACK
        }

    def check(self, headers: Headers) -> None:
        host, origin = headers.get(b"host", b"").lower(), headers.get(b"origin")
        if self._hosts.isdisjoint((host, _without_port(host), b"*")):
            raise _forbidden("Host", host)
        if origin is None:  # Not a browser's request.
            return
        origin = origin.lower()
        is_listed = origin in self._origins or b"*" in self._origins
        if not is_listed and _without_port(origin) not in self._local_origins:
            raise _forbidden("Origin", origin)


def _entries(given: Iterable[str], form: re.Pattern[str], wanted: str) -> set[bytes]:
    entries = [given] if isinstance(given, str) else list(given)
    for entry in entries:
        if not form.fullmatch(entry.lower()):
            raise ValueError(f"{entry!r} is not {wanted}.")
    return {entry.lower().encode() for entry in entries}


def _without_port(value: bytes) -> bytes:
    rest, _, port = value.rpartition(b":")
    return rest if port.isdigit() else value


def _forbidden(header: str, value: bytes) -> Refusal:
    shown = quote(value.decode("latin-1"))
    return Refusal(403, f"The {header} {shown} is not on this server's list of those allowed.")
