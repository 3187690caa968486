"""A comparison for people: as a table, and as one HTML file."""
