"""The one way out for what a command says, which is where credentials are masked.

What a command only carries is not its own to change: messages on the wire, a trace, and the stderr
of a server that `tap` or `proxy` runs.
"""

import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..core.masking import HIDDEN, masked, masked_json
from ..core.wire import printable

#: A logger's filter does not reach its children, so each is named.
_LOGGERS = ("mcpfsm", "mcpfsm.machine", "asyncio", "uvicorn.error")
#: Shorter values would hide ordinary words.
_SHORTEST_SECRET = 6
#: A finding's fingerprint, which looks like a secret if its rule has "session" or "token" in it.
_FINGERPRINT = re.compile(r"(?<!\S)([a-z]++(?:-[a-z\d]++)++(?<!-id):[\da-f]{8})(?=[.,]?(?:\s|$))")
#: The credentials on this run's command line, which a server may repeat in any words.
_given: set[str] = set()


def keep_secret(value: str) -> None:
    if len(value) >= _SHORTEST_SECRET:
        _given.add(value)


def safe(text: str) -> str:
    """`text` as it may be shown, or written to a report."""
    for secret in sorted(_given, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    parts = _FINGERPRINT.split(text)
    parts[::2] = map(masked, parts[::2])
    return "".join(parts)


def show(text: str = "") -> None:
    print(safe(text))


def show_json(value: Any) -> None:
    print(json.dumps(masked_json(value, safe), indent=2))


def complain(text: str) -> None:
    lines = [printable(line) for line in safe(text).splitlines()]
    print("mcpfsm", "\n  ".join(lines), file=sys.stderr)


@contextmanager
def masking() -> Iterator[None]:
    """Mask what is logged while a command runs, whichever handler writes it."""
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    for logger in loggers:
        logger.addFilter(_mask_record)
    try:
        yield
    finally:
        _given.clear()
        for logger in loggers:
            logger.removeFilter(_mask_record)


def _mask_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = safe(record.getMessage()), None
    if record.exc_info:
        record.exc_text = safe(logging.Formatter().formatException(record.exc_info))
    return True
