"""Tables of models, and descriptions of data."""
