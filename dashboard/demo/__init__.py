"""`perfci demo`: a small repository, measured by the ordinary path."""
