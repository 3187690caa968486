"""The service: all state, scheduling, pages, API, GitHub and mail."""
