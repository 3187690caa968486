"""Moved to perfci.diagnose.traces.events."""

from perfci.diagnose.traces.events import trace_events

__all__ = ["trace_events"]
