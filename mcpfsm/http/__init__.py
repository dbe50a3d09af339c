"""Streamable HTTP with no I/O: its rules, its headers and its statuses."""

from .client import Abort, ClientEndpoint, ClientExchange
from .headers import Headers
from .rules import HTTP_RULES, HttpRule

__all__ = ["HTTP_RULES", "Abort", "ClientEndpoint", "ClientExchange", "Headers", "HttpRule"]
