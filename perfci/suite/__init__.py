"""perfci.toml -> validated values."""
