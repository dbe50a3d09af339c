"""Recorded traffic: the trace format, the logs that hosts write, and the checker."""

from .checker import Finding, Report, check
from .diagnosis import Outcome
from .reader import read
from .record import Record, TraceError

__all__ = ["Finding", "Outcome", "Record", "Report", "TraceError", "check", "read"]
