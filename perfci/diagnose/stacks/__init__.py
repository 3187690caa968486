"""Sampled call stacks: reading them, and finding what grew or moved between two profiles."""
