"""Draw the matplotlib figures that pages, mail and reports show."""
