"""Targets that run from a container image, under Docker or Podman."""
