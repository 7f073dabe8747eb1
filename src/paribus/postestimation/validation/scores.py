"""Sums of prediction errors, and the statistics of accuracy that they give."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.errors import DataError
from paribus.formatting.document import DefinitionList, Document, Printable
from paribus.formatting.numbers import format_significant
from paribus.models.description import format_drop_counts
from paribus.postestimation.prediction.model import Predictor
from paribus.postestimation.prediction.retransformation import Logarithm


@dataclass(frozen=True, slots=True)
class ErrorSums:
    """Weighted sums over some predicted rows, which add up.

    Attributes
    ----------
    count, weight : float
        The number of observations, and their total weight.
    mean, tss : float
        The mean outcome, and the sum of squares about it.
    error_moments : (3,)
        The sums of the errors to the powers 0, 2 and 4, under squared weights.
    dropped : Counter
        The rows that have no prediction, by reason.
    """

    count: float = 0.0
    weight: float = 0.0
    mean: float = 0.0
    tss: float = 0.0
    rss: float = 0.0
    deviance: float = 0.0
    error_moments: Floats = field(default_factory=lambda: np.zeros(3))
    dropped: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: ErrorSums) -> ErrorSums:
        weight, difference = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        return ErrorSums(
            self.count + other.count,
            weight,
            self.mean + share * difference,
            self.tss + other.tss + self.weight * share * difference**2,
            self.rss + other.rss,
            self.deviance + other.deviance,
            self.error_moments + other.error_moments,
            self.dropped + other.dropped,
        )

    def compute_row_std_error(self) -> float:
        """Return the standard error of the mean squared error, if the observations are independent."""
        mse = self.rss / self.weight
        sum_of_squares = max(float(self.error_moments @ np.array([mse * mse, -2 * mse, 1])), 0)
        return math.sqrt(sum_of_squares * self.count / (self.count - 1)) / self.weight if self.count > 1 else math.nan


def compute_fold_std_error(mse_by_fold: Floats, weights: Floats) -> Floats:
    """Return the standard error of the weighted mean of `mse_by_fold` (folds, ...), from its spread between folds."""
    mse_by_fold, weights = mse_by_fold[weights > 0], weights[weights > 0]
    deviations = mse_by_fold - np.average(mse_by_fold, 0, weights)
    return np.sqrt(np.average(deviations**2, 0, weights) / (len(weights) - 1 or np.nan))


def sum_errors(
    outcomes: Floats, errors: Floats, weighting: Weighting, rows: RowView, deviances: Floats | None = None
) -> ErrorSums:
    """Sum the `errors` on `rows`. One that is NaN counts as not estimable."""
    ones, is_valid = np.ones(len(rows)), ~np.isnan(errors)
    weights, counts = weighting.compute_weights(rows), weighting.get_counts(rows)
    columns = (outcomes, errors, *(ones if values is None else values for values in (weights, counts, deviances)))
    outcomes, errors, weights, counts, unit_deviances = columns if is_valid.all() else (c[is_valid] for c in columns)
    dropped = +Counter({"not estimable": len(rows) - len(errors)})
    if not len(errors):
        return ErrorSums(dropped=dropped)
    mean, squares, squared_weights = weights @ outcomes / weights.sum(), errors**2, weights**2 / counts
    return ErrorSums(
        float(counts.sum()),
        float(weights.sum()),
        float(mean),
        float(weights @ (outcomes - mean) ** 2),
        float(weights @ squares),
        math.nan if deviances is None else float(weights @ unit_deviances),
        np.array([squared_weights.sum(), squared_weights @ squares, squared_weights @ squares**2]),
        dropped,
    )


def sum_prediction_errors(
    predictor: Predictor, weighting: Weighting, rows: RowView, logarithm: Logarithm | None = None, smearing: float = 1.0
) -> ErrorSums:
    """Predict `rows`, which have valid inputs and outcomes. With `logarithm`, errors are on the original scale."""
    known = predictor.prediction_design.filter_known_rows(rows) if len(rows) else rows
    unknown = ErrorSums(dropped=+Counter({"unknown level": len(rows) - len(known)}))
    if not len(known):
        return unknown
    outcomes, fitted, deviances = predictor.design.evaluate_outcome(known), predictor.evaluate_link(known), None
    if family := predictor.family:
        if len(invalid := outcomes[family.find_invalid(outcomes)]):
            label = predictor.design.formula.outcome.label
            raise DataError(f"{label!r} is {invalid[0]:g} on a row, and must be {family.support}.", "Correct it.")
        kernels = family.compute_terms(outcomes, fitted, observed=False).kernel
        deviances, fitted = 2 * (family.compute_saturated_kernel(outcomes) - kernels), family.apply_inverse_link(fitted)
    elif logarithm:
        outcomes, fitted = logarithm.invert(outcomes), logarithm.invert(fitted, smearing)
    return unknown + sum_errors(outcomes, outcomes - fitted, weighting, known, deviances)


@dataclass(frozen=True, repr=False)
class Score(Printable):
    """The accuracy of predictions on rows that a model was not fitted on, as `score` and `cross_validate` return it.

    Attributes
    ----------
    rmse, std_error : float
        The root mean squared prediction error, and its standard error.
    r2 : float
        One less the sum of squared errors over the outcome's sum of squares about its mean on those rows. It is
        negative if that mean predicts better.
    deviance : float
        Of a generalized linear model, summed over the rows; otherwise NaN.
    n : int
        The number of observations that were predicted.
    dropped : mapping of str to int
        The number of other rows, by reason.
    outcome, method : str
        What was predicted, and on which rows.
    seed : int or None
        The seed of random folds.
    notes : tuple of str

    Examples
    --------
    >>> wages = pb.example("wages")
    >>> round(pb.regress("wage ~ educ", wages[:400]).score(wages[400:]).rmse, 1)
    3.0
    """

    rmse: float
    std_error: float
    r2: float
    deviance: float
    n: int
    dropped: Mapping[str, int]
    outcome: str
    method: str
    seed: int | None = None
    notes: tuple[str, ...] = ()

    def tidy(self) -> pl.DataFrame:
        """Tabulate the statistics.

        Returns
        -------
        polars.DataFrame
            Columns `term` ("rmse", "r2" and any "deviance"), `estimate` and `std_error`.
        """
        rows = [("rmse", self.rmse, self.std_error), ("r2", self.r2, None), ("deviance", self.deviance, None)]
        schema = {"term": pl.String, "estimate": pl.Float64, "std_error": pl.Float64}
        return pl.DataFrame(rows[: 2 if math.isnan(self.deviance) else 3], schema, orient="row")

    def glance(self) -> pl.DataFrame:
        """Tabulate the size of the evaluation.

        Returns
        -------
        polars.DataFrame
            One row, with `n`, `outcome` and `method`.
        """
        return pl.DataFrame({"n": [self.n], "outcome": [self.outcome], "method": [self.method]})

    def build_document(self) -> Document:
        std_error = "" if math.isnan(self.std_error) else f" (standard error {format_significant(self.std_error, 3)})"
        lines = {
            "Evaluated by": self.method,
            "Observations": f"{self.n:,}",
            "Dropped": format_drop_counts(self.dropped),
            "Root mean squared error": format_significant(self.rmse) + std_error,
            "R-squared": "" if math.isnan(self.r2) else f"{self.r2:z.4f}",
            "Deviance": "" if math.isnan(self.deviance) else format_significant(self.deviance, 5),
        }
        items = [(label, text) for label, text in lines.items() if text]
        return Document(f"Prediction error of {self.outcome}", [DefinitionList(items)], self.notes)


def build_score(
    sums: ErrorSums, mse_std_error: float, outcome: str, method: str, seed: int | None, notes: tuple[str, ...]
) -> Score:
    rmse = math.sqrt(sums.rss / sums.weight)
    has_variance = sums.tss > sums.weight * (1e-14 * sums.mean) ** 2
    return Score(
        rmse,
        mse_std_error / (2 * rmse) if rmse else 0.0,
        1 - sums.rss / sums.tss if has_variance else math.nan,
        sums.deviance * sums.count / sums.weight,
        round(sums.count),
        frozendict(sums.dropped),
        outcome,
        method,
        seed,
        notes,
    )
