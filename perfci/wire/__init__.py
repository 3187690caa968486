"""Values that cross between workers and the service, or are stored."""
