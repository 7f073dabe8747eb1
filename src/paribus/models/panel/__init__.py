"""The between and random effects estimators."""
