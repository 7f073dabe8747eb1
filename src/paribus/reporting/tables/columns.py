"""The columns of a table: fits, and any other result whose `tidy` method gives estimates."""

import inspect
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from paribus.design.matrix.design import Design
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import DataError, EstimationError
from paribus.formatting.numbers import format_percent
from paribus.messages import Argument, Call, Message
from paribus.models.result import FitResult, check_has_rows
from paribus.models.statistics import FitStatistics
from paribus.numerics.accumulator import Accumulator
from paribus.selection.result import SelectionResult
lazy from paribus.postestimation.validation.cross_validation import cross_validate_fit
lazy from paribus.postestimation.validation.scores import Score

HELD_OUT_STATISTICS = ("cv_rmse", "cv_r2", "cv_deviance", "cv_n")
# With one seed, models on the same rows have the same folds.
HELD_OUT_FOLDS, HELD_OUT_SEED = 10, 0
_SCORE_LABELS = frozendict({"rmse": "Held-out RMSE", "r2": "Held-out R²", "deviance": "Held-out deviance"})
_VALUE_COLUMNS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


@dataclass(frozen=True, eq=False)
class Column:
    """One result in a table.

    Attributes
    ----------
    result : object
        As the user gave it.
    fit : FitStatistics or None
        The result itself, or the fit that it derives from, if it keeps one.
    estimates : polars.DataFrame
        The columns of `Fit.tidy`. A value that the result lacks is NaN.
    identifiers : mapping
        For each `term` of `estimates`, the values that identify its row in the result's own frame, by column.
    ratio_name : str
        What the estimates are, if they are exponentiated.
    """

    result: Any
    fit: FitStatistics | None
    estimates: pl.DataFrame
    identifiers: Mapping[str, Mapping[str, str]]
    ratio_name: str = ""

    @property
    def is_fit(self) -> bool:
        return self.result is self.fit

    @property
    def selection(self) -> SelectionResult | None:
        """The result, if it is a penalized or a selected model."""
        return self.result if isinstance(self.result, SelectionResult) else None

    @property
    def score(self) -> Score | None:
        """The result, if it is a held-out error."""
        return self.result if isinstance(self.result, Score) else None

    @property
    def model(self) -> FitStatistics | SelectionResult | None:
        return self.selection if self.fit is None else self.fit

    @property
    def design(self) -> Design | None:
        return self.fit.solution.design if self.fit else self.selection.design if self.selection else None

    @property
    def sample(self) -> Sample | None:
        """The rows of `model`, unless it was loaded from a file."""
        return self.fit.solution.sample if isinstance(self.fit, FitResult) else getattr(self.selection, "sample", None)

    @property
    def coefficient_names(self) -> list[str]:
        """The estimated and the omitted terms of `model`."""
        return [*(self.model.coef if self.model else ()), *(self.fit.omitted if self.fit else ())]

    @property
    def is_resampled(self) -> bool:
        return hasattr(self.result, "draws")

    @property
    def kind(self) -> str:
        """The class of the result, in words."""
        return re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", type(self.result).__name__).capitalize()

    def compute_statistics(self, names: Collection[str]) -> dict[str, Any]:
        """Return the statistics of the model. Those that take a pass over the rows are computed if among `names`."""
        source = self.result if hasattr(self.result, "glance") else self.fit
        statistics = {} if source is None else pl.DataFrame(source.glance()).row(0, named=True)
        if self.is_resampled:
            # The overall F test uses the fit's covariance, and not that of the draws.
            statistics = {name: value for name, value in statistics.items() if name.split("_")[0] != "f"}
        for name in sorted({"outcome_mean", *HELD_OUT_STATISTICS}.intersection(names)):
            check_has_rows(f"The statistic {name!r}", self.fit)
        if "outcome_mean" in names and (sample := self.sample) and (design := self.design):
            sample.check_unmodified()
            sums = sample.reduce_blocks(partial(_add_outcome_sums, design, sample.weighting), 2)
            statistics["outcome_mean"] = float(sums["outcome"] / sums["weight"])
        if isinstance(self.fit, FitResult) and self.is_fit and not set(names).isdisjoint(HELD_OUT_STATISTICS):
            try:
                score = cross_validate_fit(self.fit, HELD_OUT_FOLDS, None, None, HELD_OUT_SEED)
            except EstimationError as error:
                advice = Message(
                    t"A table takes no fold options, but it can show the results of {Call('cross_validate')}."
                )
                raise EstimationError(error.cause, Message(error.fix, advice)) from None
            statistics |= {name: getattr(score, name.removeprefix("cv_")) for name in HELD_OUT_STATISTICS}
        return statistics


def _add_outcome_sums(design: Design, weighting: Weighting, rows: RowView, sums: Accumulator) -> None:
    outcome, weights = design.evaluate_outcome(rows), weighting.compute_weights(rows)
    weights = np.ones(len(outcome)) if weights is None else weights
    sums.add("outcome", float(weights @ outcome))
    sums.add("weight", float(weights.sum()))


def build_column(result: Any, level: float, shows_intervals: bool) -> Column:
    """Call `result.tidy`, and name each row by the values to the left of its estimate."""
    if isinstance(result, FitStatistics):
        return Column(result, result, result.tidy(level), {})
    kind = type(result).__name__
    if not callable(getattr(result, "tidy", None)):
        raise DataError(f"A table takes fits, not a {kind}.", "Give fitted models, or other results that have tidy().")
    takes_level = "level" in inspect.signature(result.tidy).parameters
    if shows_intervals and not takes_level and (own_level := getattr(result, "level", level)) != level:
        raise DataError(
            f"The intervals of this {kind} are at {format_percent(own_level)}, not {format_percent(level)}.",
            t"Give {Argument('level', own_level)}.",
        )
    frame = pl.DataFrame(result.tidy(level=level) if takes_level else result.tidy())
    if "estimate" not in frame.columns:
        frame = frame.rename({"contribution": "estimate"}, strict=False)
    if "estimate" not in frame.columns or not frame["estimate"].dtype.is_numeric():
        raise DataError(
            f"A table cannot show this {kind}: its tidy() has no numeric column 'estimate'.",
            t"Put its values in {Argument('rows')} or {Argument('notes')}.",
        )
    key_names = frame.columns[: frame.columns.index("estimate")]
    key_names = [*(["term"] if "term" in frame.columns else []), *(name for name in key_names if name != "term")]
    keys = [
        {name: _format_key(row[name]) for name in key_names if row[name] is not None}
        for row in frame.iter_rows(named=True)
    ]
    names = [", ".join(format_identifier(*item) for item in key.items()) or "Estimate" for key in keys]
    if len(set(names)) < len(names):
        raise DataError(
            f"Two rows of this {kind} have the same name.", "Give its tidy() a column 'term' of unique names."
        )
    values = (
        (pl.col(name).cast(pl.Float64).fill_null(math.nan) if name in frame.columns else pl.lit(math.nan)).alias(name)
        for name in _VALUE_COLUMNS
    )
    estimates = frame.select(pl.Series("term", names, pl.String), *values)
    if isinstance(result, Score):
        keys = [{"term": _SCORE_LABELS[name]} for name in names]
    fit = getattr(result, "result", None)
    return Column(result, fit if isinstance(fit, FitResult) else None, estimates, dict(zip(names, keys)))


def exponentiate_columns(columns: list[Column]) -> list[Column]:
    """Convert coefficients to ratios where the link makes them so. Standard errors are by the delta method."""

    def exponentiate(column: Column) -> Column:
        family = column.fit.method.family if column.fit and (column.is_fit or column.is_resampled) else None
        if not (family and family.ratio_name):
            return column
        std_error = pl.col("std_error") * pl.col("estimate").exp()
        estimates = column.estimates.with_columns(pl.col("estimate", "conf_low", "conf_high").exp(), std_error)
        return replace(column, estimates=estimates, ratio_name=family.ratio_name.capitalize())

    ratios = list(map(exponentiate, columns))
    if not any(column.ratio_name for column in ratios):
        raise DataError(t"{Argument('exponentiate', True)} needs a model with a logit or log link.", "Leave it out.")
    return ratios


def is_name_column(name: str) -> bool:
    """Return whether the values of this column of a tidy frame identify a row without the column's name."""
    return name in ("term", "hypothesis", "contrast", "comparison")


def format_identifier(name: str, value: str) -> str:
    return value if is_name_column(name) else f"{name} = {value}"


def _format_key(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
