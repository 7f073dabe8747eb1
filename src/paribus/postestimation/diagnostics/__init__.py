"""Multicollinearity, influence and specification tests."""
