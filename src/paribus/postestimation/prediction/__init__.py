"""Fitted values and predictions, with their intervals."""
