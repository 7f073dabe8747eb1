"""Choosing predictors: penalized least squares, and the selection of terms."""
