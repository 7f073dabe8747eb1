"""Any input as chunks of columns, and output files."""
