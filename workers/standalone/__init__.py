"""Runs on this host, with no service."""
