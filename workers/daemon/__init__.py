"""The worker process: it claims runs from the service and reports on them."""
