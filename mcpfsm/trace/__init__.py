"""Recorded traffic: the trace format, the logs that hosts write, and the checker."""

from ..monitor.record import Record, TraceError
from .checker import Finding, Report, check
from .diagnosis import Outcome
from .reader import read

__all__ = ["Finding", "Outcome", "Record", "Report", "TraceError", "check", "read"]
