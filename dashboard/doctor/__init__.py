"""`perfci doctor`: try what perfci depends on, and say how to fix it."""
