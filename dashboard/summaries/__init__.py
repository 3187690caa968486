"""What the pages and the API say, read in a number of queries that history cannot grow."""
