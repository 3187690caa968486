"""Where servers and probes run."""
