"""Keeping what is stored: backups, retention, and data from other releases."""
