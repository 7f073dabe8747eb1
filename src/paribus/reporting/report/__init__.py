"""The report of a fit, as HTML or Word."""
