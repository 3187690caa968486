"""Checkouts, locks and cached installs."""
