"""Shared vocabulary and logic: no Django, and no import of workers or dashboard."""
