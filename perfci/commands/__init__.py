"""Commands that need neither a server nor the service."""
