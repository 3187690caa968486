"""Commands that measure on this host."""
