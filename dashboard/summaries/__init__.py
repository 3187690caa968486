"""The data of the pages and the API. The number of queries does not grow with history."""
