"""Workloads, protocols and the streaming client."""
