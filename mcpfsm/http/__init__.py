"""Streamable HTTP with no I/O: its rules, its headers and its statuses."""

from .headers import Headers
from .rules import HTTP_RULES, HttpRule

__all__ = ["HTTP_RULES", "Headers", "HttpRule"]
