"""What a log record says of the request that it is about."""

from .message import Message
from .methods import name_in
from .session import Session
from .wire import printable, quote

_LONGEST_FIELD = 256


def log_fields(session: Session, message: Message | None = None) -> dict[str, str | None]:
    """For `extra=`. A formatter may put any field in a line, so none has a control character."""
    fields = {
        "mcp_method": (message.method or None) if message else None,
        "mcp_name": _name_of(message) if message else None,
        "mcp_session": session.id,
        "mcp_principal": session.principal,
    }
    return {key: text and printable(text[:_LONGEST_FIELD]) for key, text in fields.items()}


def described(message: Message) -> str:
    """The method, and the tool, prompt or URI if it names one: `tools/call "shred"`."""
    method, name = printable(message.method[:_LONGEST_FIELD]), _name_of(message)
    return method if name is None else f"{method} {quote(name)}"


def _name_of(message: Message) -> str | None:
    asked = message.request.message if message.is_response and message.request else message
    return name_in(asked.method, asked.body)
