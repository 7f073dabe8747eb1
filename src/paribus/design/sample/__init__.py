"""Which rows a model uses, their levels, and the passes over them."""
