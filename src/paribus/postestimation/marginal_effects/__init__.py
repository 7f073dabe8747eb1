"""Average slopes and contrasts of a fit's predictions."""
