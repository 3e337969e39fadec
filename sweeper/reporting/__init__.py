"""The report: charts worked out once, then drawn for paper and for the page."""
