"""The `Host` and `Origin` checks, which keep web pages away from a server on the user's machine."""

import re
from collections.abc import Iterable

from ...core.wire import quote
from .. import rules
from ..headers import Headers
from .refusal import Refusal

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_LOCAL_ORIGINS = {f"{scheme}://{name}" for scheme in ("http", "https") for name in _LOOPBACK}
_HOST = re.compile(r"\*|([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?", re.ASCII)
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?", re.ASCII)


class AllowList:
    """Loopback is always allowed. A host with no port allows every port, and `*` allows all."""

    def __init__(self, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._hosts = _entries(hosts, _HOST, "a host, such as mcp.example.com") | {*_LOOPBACK}
        self._origins = _entries(origins, _ORIGIN, "an origin, such as https://app.example.com")
        self._last_allowed: object = None

    def check(self, headers: Headers) -> None:
        given = headers._values.get("host"), headers._values.get("origin")
        if given != self._last_allowed:  # Nearly every request has the same as the one before.
            self._check((given[0] or "").lower(), given[1])
            self._last_allowed = given

    def _check(self, host: str, origin: str | None) -> None:
        if self._hosts.isdisjoint((host, _without_port(host), "*")):
            raise Refusal(rules.HOST, _not_allowed("Host", host))
        if origin is None:  # Not a browser's request.
            return
        origin = origin.lower()
        if self._origins.isdisjoint((origin, "*")) and _without_port(origin) not in _LOCAL_ORIGINS:
            raise Refusal(rules.ORIGIN, _not_allowed("Origin", origin))


def _entries(given: Iterable[str], form: re.Pattern[str], wanted: str) -> set[str]:
    entries = [given] if isinstance(given, str) else list(given)
    for entry in entries:
        if not form.fullmatch(entry.lower()):
            raise ValueError(f"{entry!r} is not {wanted}.")
    return {entry.lower() for entry in entries}


def _without_port(value: str) -> str:
    rest, _, port = value.rpartition(":")
    return rest if port.isascii() and port.isdigit() else value


def _not_allowed(header: str, value: str) -> str:
    return f"The {header} {quote(value)} is not on this server's list of those allowed."
