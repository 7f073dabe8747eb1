"""The result of an event study."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isnan
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Floats, Integers
from paribus.data.sources.columns import format_labels
from paribus.formatting.document import BulletList, DefinitionList, Document, Element, Printable
from paribus.formatting.numbers import format_count
from paribus.inference.combination import Combination
from paribus.inference.max_t import compute_max_t_critical_value
from paribus.models.coefficients import build_coefficient_table, build_tidy_frame
from paribus.models.description import describe_omitted, describe_sample
from paribus.models.result import FitResult
from paribus.models.wald import Test
lazy from paribus.formatting.figures.event_study import plot_event_studies


@dataclass(frozen=True, eq=False, repr=False)
class EventStudy(Printable):
    """The effects of a treatment by the time since its start, as `event_study` returns them.

    Attributes
    ----------
    method : str
        "sun_abraham", "imputation" or "twfe".
    att : Combination
        The average effect on the treated observations, with `estimate`, `std_error`, `p_value`, `conf_low` and
        `conf_high`.
    pretrend : Test
        The joint test that the effects before the reference time are zero. It is NaN, with a note, if none can be
        tested.
    notes : tuple of str
        What else a reader of the results must know.
    step : str
        The length of one step of event time, in words.

    Examples
    --------
    >>> castle = pb.example("castle")
    >>> study = pb.event_study("log(homicide) ~ 1", castle, unit="state", time="year", treated="treated")
    >>> round(study.att.estimate, 2)
    0.02
    """

    method: str
    att: Combination
    pretrend: Test
    notes: tuple[str, ...]
    step: str
    # The regression that describes the sample and the covariance, under the name that tables look for.
    result: FitResult
    _event_times: Integers
    # The estimates, standard errors and degrees of freedom, as (3, m).
    _event_statistics: Floats
    _event_covariance: Floats
    _band_df: Floats
    _cohorts: pl.Series
    _cohort_statistics: Floats
    _unit_counts: Integers
    _control_count: int

    @property
    def n(self) -> int:
        """The number of observations used, with `counts` as repeated rows."""
        return self.result.n

    @property
    def dropped(self) -> Mapping[str, int]:
        """The number of input rows that were dropped, by reason."""
        return self.result.dropped

    def tidy(self, level: float = 0.95, *, simultaneous: bool = False) -> pl.DataFrame:
        """Tabulate the effect at each event time but the reference, -1.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level of the intervals.
        simultaneous : bool, default False
            Add `band_low` and `band_high`: a sup-t confidence band, which covers all the effects in the table at once
            with probability `level`.

        Returns
        -------
        polars.DataFrame
            `event_time`, then the columns of `Fit.tidy` from `estimate` on.
        """
        frame = _build_frame(pl.Series("event_time", self._event_times), self._event_statistics, level)
        if not simultaneous:
            return frame
        estimates, standard_errors, _ = self._event_statistics
        margins = np.full(len(estimates), np.nan)
        if (has_error := ~np.isnan(standard_errors)).any():
            correlation = _to_correlation(self._event_covariance[np.ix_(has_error, has_error)])
            critical_values = compute_max_t_critical_value(correlation, self._band_df[has_error], level)
            margins[has_error] = critical_values * standard_errors[has_error]
        return frame.with_columns(band_low=estimates - margins, band_high=estimates + margins)

    def by_cohort(self, level: float = 0.95) -> pl.DataFrame:
        """Tabulate each cohort's average effect over its treated observations.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level of the intervals.

        Returns
        -------
        polars.DataFrame
            `cohort`, which is the first treated time, the columns of `Fit.tidy` from `estimate` on, and `unit_count`.
        """
        return _build_frame(self._cohorts, self._cohort_statistics, level).with_columns(unit_count=self._unit_counts)

    def glance(self) -> pl.DataFrame:
        """Tabulate the sample size, the average effect and the pre-trend test.

        Returns
        -------
        polars.DataFrame
            One row.
        """
        row = {
            "method": self.method,
            "n": self.n,
            "treated_units": int(self._unit_counts.sum()),
            "control_units": self._control_count,
            "att": self.att.estimate,
            "att_std_error": self.att.std_error,
            "pretrend_p_value": self.pretrend.p_value,
            "vcov": self.result.covariance.label,
        }
        return pl.DataFrame([row])

    def plot(self, level: float = 0.95, *, title: str | None = None) -> Any:
        """Plot the effects by event time, with pointwise confidence intervals and a simultaneous band.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level of the intervals and of the band.
        title : str, optional
            Replaces the default title.

        Returns
        -------
        plotly.graph_objects.Figure
        """
        frames = {self.result.method.short_name: self.tidy(level, simultaneous=True)}
        return plot_event_studies(frames, self.result.outcome, self.step, level, title)

    def build_document(self, level: float = 0.95) -> Document:
        fit, df = self.result, self._event_statistics[2]
        treated = f"{self._unit_counts.sum():,} treated, in {format_count(len(self._cohorts), 'cohort')}"
        lines = [
            ("Units", f"{treated}; {self._control_count:,} untreated throughout"),
            ("Event time", f"in steps of {self.step}; -1 is the reference"),
        ]
        average = self.att.tidy(level).select(pl.lit("All treated (ATT)").alias("event time"), pl.exclude("term"))
        events = self.tidy(level).select(
            pl.col("event_time").cast(pl.String).alias("event time"), pl.exclude("event_time")
        )
        elements: list[Element] = [
            DefinitionList([*describe_sample(fit), *lines]),
            build_coefficient_table(pl.concat([events, average]), level, df),
            DefinitionList([] if isnan(self.pretrend.statistic) else [("Pre-trend test", self.pretrend.phrase)]),
            *([self._build_cohort_table(level)] if len(self._cohorts) > 1 else []),
            BulletList("Omitted", describe_omitted(fit)),
        ]
        return Document(f"Event study ({fit.method.title}): {fit.formula}", elements, self.notes)

    def _build_cohort_table(self, level: float) -> Element:
        labels = [label.removesuffix(" 00:00:00") for label in format_labels(self._cohorts)]
        frame = _build_frame(pl.Series("cohort", labels), self._cohort_statistics, level)
        frame.insert_column(1, pl.Series("units", self._unit_counts))
        return build_coefficient_table(frame, level, self._cohort_statistics[2])


def _build_frame(labels: pl.Series, statistics: Floats, level: float) -> pl.DataFrame:
    estimates, standard_errors, df = statistics
    frame = build_tidy_frame([""] * len(labels), estimates, standard_errors, df, level)
    return pl.DataFrame([labels, *frame.drop("term")])


def _to_correlation(covariance: Floats) -> Floats:
    """An estimate whose multiway variance is negative counts as independent of the others."""
    variances = covariance.diagonal()
    scales = np.sqrt(np.where(variances > 0, variances, np.inf))
    correlation = (covariance / np.outer(scales, scales)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)
    return correlation
