"""Read other tools' result files, whose format is detected from their content."""
