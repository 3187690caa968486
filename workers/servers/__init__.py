"""One file per target kind: what to launch, and when it is ready."""
