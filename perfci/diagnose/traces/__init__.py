"""Read and compare torch.profiler traces: idle time, kernels, collectives and waits."""

from perfci.diagnose.traces.reading import read_trace

__all__ = ["read_trace"]
