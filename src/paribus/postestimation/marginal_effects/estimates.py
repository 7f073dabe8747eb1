"""Labeled estimates with a joint covariance, which print, plot and can be compared in pairs."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.covariance.effects import JointCovariance
from paribus.data.sources.columns import format_labels
from paribus.errors import DataError, FormulaError
from paribus.formatting.document import Document, Printable
from paribus.formatting.numbers import format_percent
from paribus.messages import Argument, Call, Message
from paribus.models.coefficients import build_coefficient_table, build_tidy_frame
from paribus.postestimation.marginal_effects.pairwise import (
    adjust_comparisons,
    describe_adjustment,
    validate_adjustment,
)
from paribus.runtime import limits
from paribus.runtime.threads import numerical_context
lazy from paribus.formatting.figures.margins import plot_estimates

_MAX_PRINTED_ROWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class EstimateTable(Printable):
    """Estimates that the rows of `labels` identify."""

    outcome: str
    labels: pl.DataFrame
    estimates: Floats
    standard_errors: Floats
    df: Floats | float
    notes: tuple[str, ...]

    @property
    @abstractmethod
    def title(self) -> str:
        """The heading of the printed table and of the figure."""

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """Tabulate the estimates.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level of the intervals.

        Returns
        -------
        polars.DataFrame
            The columns of `labels`, then those of `Fit.tidy` from `estimate` on.
        """
        statistics = build_tidy_frame([""] * len(self.estimates), self.estimates, self.standard_errors, self.df, level)
        return pl.DataFrame([*self.labels, *statistics.drop("term")])

    def plot(self, level: float = 0.95, *, title: str | None = None) -> Any:
        """Plot the estimates with their confidence intervals.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level of the intervals.
        title : str, optional
            Replaces the default title.

        Returns
        -------
        plotly.graph_objects.Figure
        """
        if len(self.estimates) > limits.MAX_PLOTTED_ESTIMATES:
            raise DataError(
                f"A plot shows at most {limits.MAX_PLOTTED_ESTIMATES:,} estimates, not {len(self.estimates):,}.",
                t"Give fewer values in {Argument('at')}, or a column with fewer groups in {Argument('by')}.",
            )
        frame, note = self.tidy(level), f"With {format_percent(level)} confidence intervals."
        if missing_count := int(np.isnan(self.standard_errors).sum()):
            note += f" {missing_count:,} of {len(frame):,} estimates have no standard error."
        texts = _format_label_columns(self.labels)
        return plot_estimates(frame, texts, self.title if title is None else title, self.outcome, note)

    def build_document(self, level: float = 0.95) -> Document:
        hidden_count = len(self.estimates) - _MAX_PRINTED_ROWS
        footer = Message(t"{hidden_count:,} more rows are in {Call('tidy')}.") if hidden_count > 0 else ""
        printed = self.tidy(level).head(_MAX_PRINTED_ROWS)
        numbers = (printed[name] for name, dtype in self.labels.schema.items() if dtype.is_float())
        printed = printed.with_columns(pl.Series(column.name, format_labels(column)) for column in numbers)
        return Document(self.title, [build_coefficient_table(printed, level, self.df), footer], self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class PairwiseComparisons(EstimateTable):
    """Differences between pairs of margins or slopes, as their `pairwise` method returns them.

    Attributes
    ----------
    labels : polars.DataFrame
        A row for each difference, with its `comparison`, and for slopes its `term`.
    estimates, standard_errors : numpy.ndarray
        In the order of `labels`.
    adjust : str or None
        The adjustment for multiple comparisons, which `tidy` applies.

    Examples
    --------
    >>> margins = pb.regress("wage ~ educ + female", pb.example("wages")).margins("female")
    >>> margins.pairwise().tidy()["estimate"].round(2).to_list()
    [-2.27]
    """

    adjust: str | None
    _family_count: int

    @property
    def title(self) -> str:
        """The heading of the printed table and of the figure."""
        quantity = "slopes" if "term" in self.labels else "average predictions"
        return f"Pairwise differences in {quantity} of {self.outcome}"

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """Tabulate the differences.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level of the intervals.

        Returns
        -------
        polars.DataFrame
            The columns of `labels`, then those of `Fit.tidy` from `estimate` on, with the adjustment applied.
        """
        frame = super().tidy(level)
        if self.adjust is None:
            return frame
        dfs = np.broadcast_to(self.df, len(frame)).reshape(self._family_count, -1)
        families = zip(frame.iter_slices(dfs.shape[1]), dfs)
        return pl.concat(adjust_comparisons(family, df, self.adjust, level) for family, df in families)


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(EstimateTable):
    """Estimates with their gradients, in the coordinates of their covariance."""

    _gradients: Floats
    _covariance: Covariance | JointCovariance

    def pairwise(self, adjust: str | None = "holm") -> PairwiseComparisons:
        """Compare each pair of estimates: the later less the earlier. Slopes are compared within each term.

        Parameters
        ----------
        adjust : {"holm", "bonferroni", "bh", "tukey"} or None, default "holm"
            The adjustment for multiple comparisons. The comparisons of each term are one family.

        Returns
        -------
        PairwiseComparisons
        """
        texts = _format_label_columns(self.labels)
        terms = texts.pop("term", None)
        family_count = len(set(terms)) if terms else 1
        size = len(self.estimates) // family_count
        if size < 2:
            raise FormulaError(
                f"There is only one estimate{' of each term' if terms else ''}, so there is no pair to compare.",
                t"Give groups in {Argument('by')}, or several values in {Argument('at')}.",
            )
        adjust = validate_adjustment(adjust, size, family_count, self._gradients.shape[1])
        starts = np.arange(family_count)[:, None] * size
        earlier, later = ((starts + indices).ravel() for indices in np.triu_indices(size, 1))
        differences = self.estimates[later] - self.estimates[earlier]
        gradients = self._gradients[later] - self._gradients[earlier]
        # Equal gradients, as of a slope without an interaction, differ by rounding error alone.
        is_zero = np.linalg.norm(gradients, axis=1) <= 1e-11 * np.linalg.norm(self._gradients, axis=1)[later]
        differences[is_zero & ~np.isnan(differences)] = 0
        with numerical_context():
            errors = self._covariance.compute_standard_errors(gradients)
            df = self._covariance.compute_degrees_of_freedom(gradients)
        errors[is_zero | np.isnan(differences)] = np.nan

        varying = {name: column for name, column in texts.items() if len(set(column)) > 1} or texts
        names = [", ".join(row) for row in zip(*varying.values())]
        names = [f"({name})" if len(varying) > 1 or name.startswith("-") or " - " in name else name for name in names]
        labels = {"term": [terms[i] for i in later]} if terms else {}
        labels["comparison"] = [f"{names[i]} - {names[j]}" for i, j in zip(later, earlier)]
        notes = [f"Comparisons are between values of {', '.join(varying)}.", describe_adjustment(adjust, size)]
        if is_zero.any():
            notes.append("A difference of exactly 0 follows from the model's terms, so it has no test.")
        if (np.isnan(errors) & ~is_zero).any():
            notes += self.notes
        return PairwiseComparisons(
            self.outcome, pl.DataFrame(labels), differences, errors, df, tuple(notes), adjust, family_count
        )


def _format_label_columns(labels: pl.DataFrame) -> dict[str, list[str]]:
    return {column.name: ["missing" if text is None else text for text in format_labels(column)] for column in labels}
