"""What a maintainer may do, from a page or through the API."""
