"""What every method estimates: weighted averages of the effects in cells of cohort and time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paribus.arrays import Floats, Integers, Mask
from paribus.covariance.covariance import Covariance
from paribus.messages import Message
from paribus.models.result import FitResult
from paribus.models.wald import Test
from paribus.postestimation.event_study.dummies import EventDummies, find_coefficient_indices, format_event_time
from paribus.postestimation.event_study.panel import Panel

AVERAGE_LABEL = "the average effect"


@dataclass(frozen=True, eq=False)
class Estimands:
    """The m averages: one for each of `event_times`, then one over all treated cells, then one for each of `cohorts`.

    `shares` (m, dummies) holds each dummy's share of the weight in each average.
    """

    event_times: Integers
    cohorts: Integers
    labels: tuple[str, ...]
    shares: Floats


def build_estimands(panel: Panel, dummies: EventDummies) -> Estimands:
    has_dummy = (dummies.dummy_by_cell < dummies.width).reshape(panel.weights.shape)
    event_times = np.unique(panel.event_times[has_dummy]).astype(np.int64)
    cohorts, cohort_by_cell = np.flatnonzero(panel.is_treated.any(axis=1)), np.arange(len(has_dummy))[:, None]
    treated_weights = panel.weights * panel.is_treated
    totals = np.array(
        [
            *(dummies.sum_by_dummy(panel.weights * (panel.event_times == value)) for value in event_times),
            dummies.sum_by_dummy(treated_weights),
            *(dummies.sum_by_dummy(treated_weights * (cohort_by_cell == cohort)) for cohort in cohorts),
        ]
    )
    cohort_labels = (f"cohort {panel.cohort_labels[cohort]}" for cohort in cohorts)
    labels = (*map(format_event_time, event_times), AVERAGE_LABEL, *cohort_labels)
    return Estimands(event_times, cohorts, labels, totals / totals.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Labeled estimates (m,), with their gradients (m, k) in the orthonormal coordinates of `covariance`."""

    covariance: Covariance
    labels: tuple[str, ...]
    estimates: Floats
    orthonormal: Floats

    def compute_standard_errors(self) -> Floats:
        return self.covariance.compute_standard_errors(self.orthonormal)

    def compute_df(self) -> Floats:
        return np.broadcast_to(self.covariance.compute_degrees_of_freedom(self.orthonormal), len(self.labels))

    def select(self, is_selected: Mask) -> Contrasts:
        indices = np.flatnonzero(is_selected)
        labels = tuple(self.labels[i] for i in indices)
        return Contrasts(self.covariance, labels, self.estimates[indices], self.orthonormal[indices])


def build_contrasts(fit: FitResult, labels: Sequence[str], shares: Floats) -> Contrasts:
    """Convert (m, dummies) `shares` to combinations of the coefficients. An omitted dummy counts as zero."""
    indices = find_coefficient_indices(fit)
    combinations = np.zeros((len(shares), len(fit.solution.coef)))
    combinations[:, indices[indices >= 0]] = shares[:, indices >= 0]
    return Contrasts(
        fit.covariance, tuple(labels), combinations @ fit.solution.coef, combinations @ fit.solution.r_inverse
    )


@dataclass(frozen=True, eq=False)
class MethodResult:
    """The estimates of a method, in the order of `Estimands`.

    Attributes
    ----------
    fit : FitResult
        A regression on the whole sample.
    contrasts : tuple of Contrasts
        Together they have a row for each estimate, which explains its degrees of freedom or missing standard error.
    matrix : (m, m)
        The joint covariance, up to the scale of each estimate.
    """

    panel: Panel
    fit: FitResult
    contrasts: tuple[Contrasts, ...]
    event_times: Integers
    cohorts: Integers
    estimates: Floats
    standard_errors: Floats
    matrix: Floats
    pretrend: Test
    notes: tuple[Message, ...] = ()
