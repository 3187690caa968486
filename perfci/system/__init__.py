"""Git, processes, files, logs and the broker: what both sides need of their host."""
