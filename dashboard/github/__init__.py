"""GitHub: deliveries in; checks, statuses and comments out."""
