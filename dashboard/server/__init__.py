"""The processes of `perfci up`."""
