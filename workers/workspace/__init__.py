"""What a run may touch: scratch folders, caches, variables and the sandbox."""
