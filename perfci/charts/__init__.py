"""Values in, matplotlib figures out: for pages, mail and reports."""
