"""The joint test that there is no effect before treatment, and the degrees of freedom of joint inference."""

from bisect import bisect_left
from dataclasses import replace
from math import nan

import numpy as np

from paribus.arrays import Floats, Integers
from paribus.covariance.cluster_shares import MIN_EFFECTIVE_CLUSTERS
from paribus.errors import EstimationError
from paribus.messages import Argument, Message
from paribus.models.restrictions import orthonormalize_restrictions
from paribus.models.wald import Test
from paribus.postestimation.event_study.estimates import Contrasts
from paribus.postestimation.event_study.panel import Panel


def compute_welch_df(panel: Panel, event_times: Integers) -> Floats:
    """Return Welch's degrees of freedom for the units at each event time against the others, at equal variances.

    Bands and joint tests depend on the far tails of the t distribution, where G - 1 is too many even if there are over
    MIN_EFFECTIVE_CLUSTERS effective clusters. Fewer controls than that already lower the df of each estimate.
    """
    is_present = np.array([((panel.event_times == value) & (panel.weights > 0)).any(axis=1) for value in event_times])
    treated = (is_present @ panel.unit_counts).astype(np.float64)
    controls = np.maximum(panel.unit_counts.sum() - treated, MIN_EFFECTIVE_CLUSTERS)
    treated_df = np.maximum(treated - is_present.sum(axis=1), 1)  # Each cohort's mean takes one.
    return (1 / treated + 1 / controls) ** 2 / (1 / treated**2 / treated_df + 1 / controls**2 / (controls - 1))


def compute_pretrend_test(panel: Panel, leads: Contrasts | None, event_times: Integers) -> Test:
    """Test that the `leads`, at increasing `event_times`, are zero: as many of the latest as the clusters support."""
    if leads is None or not leads.labels:
        return _make_undefined_test("it needs an estimate before the reference time")
    has_error = ~np.isnan(leads.compute_standard_errors())
    df = compute_welch_df(panel, event_times)[has_error]
    leads = leads.select(has_error)
    count = bisect_left(range(1, len(df) + 1), True, key=lambda count: _test_latest(leads, df, count) is None)
    if not count or (test := _test_latest(leads, df, count)) is None:
        return _make_undefined_test("no estimate before the reference time has a standard error")
    if count == len(event_times):
        return test
    note = (
        f"The pre-trend test uses {count:,} of the {len(event_times):,} estimates before the reference time, "
        f"from {leads.labels[-count]} on, because there are too few clusters to test more."
    )
    return replace(test, notes=(*test.notes, Message(note)))


def _test_latest(leads: Contrasts, welch_df: Floats, count: int) -> Test | None:
    """Return the test of the last `count` leads, or None if the clusters do not support it."""
    contrasts = leads.orthonormal[-count:]
    labels = tuple(f"the effect at {label} is zero" for label in leads.labels[-count:])
    restrictions = orthonormalize_restrictions(contrasts, leads.estimates[-count:])
    try:
        test = replace(restrictions, stated_contrasts=contrasts, labels=labels).test(leads.covariance)
    except EstimationError:
        return None
    df = min(test.df_resid, float(count / np.sum(1 / welch_df[-count:])))
    if count == 1 or not leads.covariance.specification.effective_df or df >= MIN_EFFECTIVE_CLUSTERS * count:
        return test
    # Hotelling's T-squared. It has no power once the restrictions use most of the degrees of freedom.
    if (df_resid := df - count + 1) < df / 2:
        return None
    note = Message(
        t"There are fewer than {MIN_EFFECTIVE_CLUSTERS} effective clusters per restriction in the pre-trend test, "
        t"so it has Hotelling's small-sample correction. {Argument('vcov', 'cr1')} gives the plain Wald test."
    )
    return Test(test.statistic * df_resid / df, count, df_resid, labels, (*test.notes, note))


def _make_undefined_test(reason: str) -> Test:
    return Test(
        nan, 0, nan, ("there is no effect before treatment",), (Message(f"There is no pre-trend test: {reason}."),)
    )
