"""Other tools' result files, known by their content."""
