"""Other tools' results become history, and history is given back."""
