"""Messages are stored with what they report, and then sent until they are accepted."""
