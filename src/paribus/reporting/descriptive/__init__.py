"""Descriptive statistics and correlations of data, before any model."""
