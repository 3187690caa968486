"""A seeded fault drill on real processes, PostgreSQL and Redis. docs/faults.md describes it."""
