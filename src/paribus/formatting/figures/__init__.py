"""Plotly figures from arrays, and their shared theme."""
