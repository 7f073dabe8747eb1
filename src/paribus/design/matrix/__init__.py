"""Which columns a model has, and their values on any block of rows."""
