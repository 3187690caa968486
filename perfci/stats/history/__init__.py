"""The model of a series over commits. docs/history.md explains the method."""
