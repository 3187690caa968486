"""What watches a server: its GPUs, its host, its /metrics, profilers and the counter."""
