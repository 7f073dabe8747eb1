"""Least squares on the dummies of absorbed fixed effects, solved over levels instead of rows."""
