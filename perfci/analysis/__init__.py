"""From trials and series to decisions, as pure functions."""
