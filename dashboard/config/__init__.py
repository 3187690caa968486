"""Settings from the environment, and checks of them. Nothing here needs a database."""
