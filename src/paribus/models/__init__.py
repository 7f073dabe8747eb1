"""The one fitting path, each estimator, and the result that they share."""
