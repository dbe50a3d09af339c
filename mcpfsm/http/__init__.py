"""Streamable HTTP with no I/O: both of its sides, and its rules."""

from .client import Abort, ClientEndpoint, ClientExchange
from .headers import Headers
from .rules import HTTP_RULES, HttpRule
from .server.access import AccessDenied
from .server.channel import Delivery
from .server.endpoint import Endpoint
from .server.exchange import Exchange

__all__ = [
    "HTTP_RULES",
    "Abort",
    "AccessDenied",
    "ClientEndpoint",
    "ClientExchange",
    "Delivery",
    "Endpoint",
    "Exchange",
    "Headers",
    "HttpRule",
]
