"""Moved to perfci.diagnose.traces.gpu_idle."""

from perfci.diagnose.traces.gpu_idle import busy_us, idle_pct, longest_gaps, profile_of

__all__ = ["busy_us", "idle_pct", "longest_gaps", "profile_of"]
