"""The selection of whole terms, by a stepwise or an exhaustive search."""
