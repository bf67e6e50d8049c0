"""Statistics, tables, charts and the HTML report for stored runs."""
