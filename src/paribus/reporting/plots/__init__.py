"""Plotly figures of data and fits."""
