"""What follows a worker's upload, as plain calls in order."""
