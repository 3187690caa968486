"""Rounds, trials and profiles."""
