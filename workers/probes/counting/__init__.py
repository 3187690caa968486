"""Count the instructions that a running server's processes execute: docs/counting.md."""
