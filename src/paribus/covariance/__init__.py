"""Covariance estimators. Each maps a `ScoreModel` to a covariance matrix in orthonormal coordinates."""
