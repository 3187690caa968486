"""One suspicion, pursued through runs to its findings."""
