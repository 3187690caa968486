"""Import other tools' results as history, and export history."""
