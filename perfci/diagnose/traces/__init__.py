"""Read and compare torch.profiler traces: idle time, kernels, collectives and waits."""
