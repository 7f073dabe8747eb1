"""Seeded data, and reference results by dense algebra, with every dummy variable written out."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.testing import assert_allclose


def make_panel(seed=0, units=15, periods=6, keep=1.0):
    """Workers (`id`) in firms over time, with errors whose spread depends on x. `keep` unbalances it."""
    rng = np.random.default_rng(seed)
    n = units * periods
    unit, time = np.repeat(np.arange(units), periods), np.tile(np.arange(periods), units)
    firm = rng.integers(max(2, units // 3), size=n)
    ability = rng.normal(size=units)[unit]
    x, z = rng.normal(size=n) + ability + 0.2 * time, rng.normal(size=n) + np.sin(firm)
    frame = pl.DataFrame(
        {
            "y": 1 + 2 * x - z + ability + np.cos(firm) + rng.normal(size=n) * (1 + np.abs(x) / 3),
            "x": x,
            "z": z,
            "id": unit,
            "t": time,
            "firm": firm,
            "g": rng.choice(["east", "north", "west"], n),
            "w": rng.uniform(0.3, 3, n),
            "c": rng.integers(1, 4, n),
        }
    )
    return frame.filter(rng.random(n) < keep)


def make_dummies(frame, *columns):
    """One column for each combination of the columns' values."""
    codes = frame.select(pl.struct(columns).rank("dense")).to_series().to_numpy() - 1
    return np.eye(codes.max() + 1)[codes]


@dataclass
class DenseFit:
    """`x` is the slopes' columns with the nuisance columns taken out; `hat` is the leverage of the whole design."""

    coef: np.ndarray
    x: np.ndarray
    residual: np.ndarray
    weights: np.ndarray
    rank: int
    hat: np.ndarray

    @property
    def bread(self):
        return np.linalg.inv(self.x.T * self.weights @ self.x)

    @property
    def scores(self):
        return self.x * (self.weights * self.residual)[:, None]

    @property
    def df(self):
        return len(self.x) - self.rank

    def iid(self):
        return self.bread * (self.weights @ self.residual**2) / self.df

    def sandwich(self, kernel):
        """`kernel` is (n, n): how much each pair of rows' scores counts."""
        return self.bread @ self.scores.T @ kernel @ self.scores @ self.bread


def fit_dense(y, x, nuisance=None, weights=None):
    """Weighted least squares of y on x and any nuisance columns, which may be collinear."""
    y, x = np.asarray(y, float), np.asarray(x, float).reshape(len(y), -1)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float) / np.mean(np.asarray(weights))
    root = np.sqrt(weights)[:, None]
    u = np.zeros((len(y), 0))
    if nuisance is not None:
        u, sizes, _ = np.linalg.svd(nuisance * root, full_matrices=False)
        u = u[:, sizes > 1e-10 * sizes[0]]
    both = np.column_stack([x, y]) * root
    both -= u @ (u.T @ both)
    q, r = np.linalg.qr(both[:, :-1])
    coef = np.linalg.solve(r, q.T @ both[:, -1])
    both /= root
    hat = (u**2).sum(axis=1) + (q**2).sum(axis=1)
    return DenseFit(coef, both[:, :-1], both[:, -1] - both[:, :-1] @ coef, weights, u.shape[1] + x.shape[1], hat)


def assert_same_fit(actual, expected, rtol=1e-9):
    assert (actual.n, actual.df_resid) == (expected.n, expected.df_resid)
    assert_allclose(np.asarray(actual.coef), np.asarray(expected.coef), rtol=rtol)
    assert_allclose(np.asarray(actual.se), np.asarray(expected.se), rtol=rtol)


def assert_identical_report(actual, expected, rtol=1e-7):
    """The numbers, the dropped rows and every note."""
    assert actual.terms == expected.terms
    assert_same_fit(actual, expected, rtol)
    assert_allclose(actual.term_df, expected.term_df, rtol=1e-6)
    assert_allclose([actual.r2, actual.loglik], [expected.r2, expected.loglik], rtol=rtol, atol=1e-12)
    assert (actual.dropped, actual.missing) == (expected.dropped, expected.missing)
    assert (actual.omitted, actual.notes) == (expected.omitted, expected.notes)
