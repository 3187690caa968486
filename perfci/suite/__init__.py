"""Read perfci.toml into validated values."""
