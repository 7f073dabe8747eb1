"""What follows from a fit: prediction, marginal effects, diagnostics and interpretation."""
