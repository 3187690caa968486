"""Sampled call stacks: reading them, and finding what grew or moved between two profiles."""

from perfci.diagnose.stacks.profile import Profile, StackSample, Thread, read_stacks

__all__ = ["Profile", "StackSample", "Thread", "read_stacks"]
