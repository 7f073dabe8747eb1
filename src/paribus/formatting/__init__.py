"""Numbers, tables, documents and figures as text, HTML or Plotly. Nothing here depends on a fit."""
