"""From stored series to charts and tables."""
