"""The result of the lasso, ridge regression or the elastic net."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isnan, nan, sqrt
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Floats, Mask
from paribus.design.matrix.design import INTERCEPT
from paribus.errors import EstimationError, FormulaError
from paribus.formatting.document import DefinitionList, Document, Element
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_significant
from paribus.messages import Argument
from paribus.models.description import describe_reference_levels, format_drop_counts
from paribus.selection.result import SelectionResult, build_estimate_table
lazy from paribus.formatting.figures.penalized import PathData, plot_path

_MAX_NAMED_ZEROS = 20
_RULE_DESCRIPTIONS = frozendict(
    {
        "min": "the one with the lowest held-out error",
        "1se": "the largest within one standard error of the lowest error",
    }
)


@dataclass(frozen=True, eq=False)
class ValidationCurve:
    """The held-out mean squared error of each penalty, over `n` observations, with its standard error."""

    mse: Floats
    std_errors: Floats
    rule: str
    n: int
    dropped: Mapping[str, int]
    description: str
    seed: int | None

    @property
    def chosen_index(self) -> int:
        """The index of the largest penalty that meets the rule."""
        best = int(self.mse.argmin())
        return best if self.rule == "min" else int((self.mse <= self.mse[best] + self.std_errors[best]).argmax())


@dataclass(frozen=True, eq=False, repr=False)
class PenalizedResult(SelectionResult):
    """A penalized fit at one penalty, with its path. Arrays are by penalty, by term of `coef`, or by both."""

    inference_note = (
        "The penalty biases the coefficients toward zero, so standard errors and p-values would not be valid, and "
        "none are given."
    )

    penalty: float
    l1_ratio: float
    _penalties: Floats
    _coefficients: Floats
    _standard_deviations: Floats
    _is_penalized: Mask
    _curve: ValidationCurve | None

    @property
    def estimator_name(self) -> str:
        """The name of the method: "Lasso", "Ridge" or "Elastic net"."""
        return {1.0: "Lasso", 0.0: "Ridge"}.get(self.l1_ratio, "Elastic net")

    @property
    def seed(self) -> int | None:
        """The seed of random folds, which reproduces them."""
        return self._curve.seed if self._curve else None

    @property
    def cv_dropped(self) -> Mapping[str, int]:
        """The number of rows of the sample that had no held-out prediction, by reason."""
        return self._curve.dropped if self._curve else frozendict()

    @property
    def path(self) -> pl.DataFrame:
        """A row for each `penalty`, in decreasing order, with its `term_count`, `cv_mse` and `cv_std_error`.

        `term_count` is the number of nonzero coefficients, apart from the intercept. Without cross-validation the
        last two columns are null.
        """
        slopes, curve = self._coefficients[:, int(self.design.formula.intercept) :], self._curve
        errors = (curve.mse, curve.std_errors) if curve else np.full((2, len(slopes)), nan)
        columns = {"penalty": self._penalties.copy(), "term_count": np.count_nonzero(slopes, axis=1)}
        return pl.DataFrame(columns | dict(zip(("cv_mse", "cv_std_error"), errors)), nan_to_null=True)

    @property
    def coef_path(self) -> pl.DataFrame:
        """The coefficients along the path: `penalty`, `term` and `estimate`, with a row for each pair."""
        penalty_count, term_count = self._coefficients.shape
        terms = pl.Series(self.terms).gather(np.tile(np.arange(term_count), penalty_count))
        estimates = self._coefficients.flatten()
        return pl.DataFrame({"penalty": self._penalties.repeat(term_count), "term": terms, "estimate": estimates})

    def glance(self) -> pl.DataFrame:
        """Tabulate the penalty and its held-out error.

        Returns
        -------
        polars.DataFrame
            One row: `n`, `l1_ratio`, the chosen row of `path`, `cv_rmse`, and `cv_n`, the number of observations
            that were predicted.
        """
        return self.path[self._curve.chosen_index if self._curve else 0].select(
            pl.lit(self.n, pl.Int64).alias("n"),
            pl.lit(self.l1_ratio).alias("l1_ratio"),
            pl.all(),
            cv_rmse=pl.col("cv_mse").sqrt(),
            cv_n=pl.lit(self._curve.n if self._curve else None, pl.Int64),
        )

    def plot(self, kind: str = "both", *, title: str | None = None) -> Any:
        """Plot the standardized coefficients and the held-out error against the penalty.

        Parameters
        ----------
        kind : {"both", "path", "validation"}, default "both"
            Two panels, the coefficients alone, or the cross-validation curve alone.
        title : str, optional
            Replaces the default title.

        Returns
        -------
        plotly.graph_objects.Figure
        """
        if kind not in ("both", "path", "validation"):
            raise FormulaError(t"{Argument('kind', kind)} is invalid.", "Give 'both', 'path' or 'validation'.")
        if self._curve is None or np.count_nonzero(self._penalties) < 2:
            raise EstimationError(
                "The model has fewer than two positive penalties, so it has no path to plot.",
                t"Leave out {Argument('penalty')}, or give several values.",
            )
        data = PathData(
            self._penalties,
            self.path["term_count"].to_numpy(),
            [term for term, is_penalized in zip(self.terms, self._is_penalized) if is_penalized],
            (self._coefficients * self._standard_deviations)[:, self._is_penalized],
            self._curve.mse,
            self._curve.std_errors,
            self._curve.chosen_index,
        )
        return plot_path(data, kind, self.estimator_name, self.outcome, _RULE_DESCRIPTIONS[self._curve.rule], title)

    def build_document(self) -> Document:
        zeros = [term for term, value in self.coef.items() if not value and term != INTERCEPT]
        kept = [term for term, is_penalized in zip(self.terms, self._is_penalized) if not is_penalized]
        slope_count = len(self.coef) - self.design.formula.intercept
        lines = {
            "Penalty": format_significant(self.penalty),
            "L1 ratio": f"{self.l1_ratio:g}" if 0 < self.l1_ratio < 1 else "",
            "Unpenalized": format_list([term for term in kept if term != INTERCEPT], _MAX_NAMED_ZEROS),
            "Nonzero terms": f"{slope_count - len(zeros):,} of {slope_count:,}" if zeros else "",
        }
        if curve := self._curve:
            rmse, std_error = sqrt(curve.mse[curve.chosen_index]), curve.std_errors[curve.chosen_index]
            margin = "" if isnan(std_error) or not rmse else format_significant(std_error / (2 * rmse), 3)
            if len(self._penalties) > 1:
                lines["Penalty"] += f", {_RULE_DESCRIPTIONS[curve.rule]}"
            lines["Evaluated by"] = curve.description
            lines["Held-out RMSE"] = format_significant(rmse) + (margin and f" (standard error {margin})")
            lines["Not predicted"] = format_drop_counts(curve.dropped)
        zero_lines = [("Zero coefficients", format_list(zeros, _MAX_NAMED_ZEROS))] if zeros else []
        elements: list[Element] = [
            DefinitionList([*self._describe_sample(), *((label, text) for label, text in lines.items() if text)]),
            build_estimate_table({term: value for term, value in self.coef.items() if value or term == INTERCEPT}),
            DefinitionList([*zero_lines, *describe_reference_levels(self.design)]),
        ]
        return Document(f"{self.estimator_name}: {self.formula}", elements, self.notes)
