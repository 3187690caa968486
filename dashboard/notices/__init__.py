"""Messages about perfci's own health, so that silence is never mistaken for it."""
