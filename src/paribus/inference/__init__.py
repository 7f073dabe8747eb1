"""Hypothesis tests, functions of the coefficients, ANOVA and resampling."""
