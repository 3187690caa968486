"""Named causes. A rule takes the case, and yields the causes that it can show."""
