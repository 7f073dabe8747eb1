"""The public function for event studies."""

from typing import Any

from paribus.covariance.specification import Cluster, Vcov
from paribus.design.sample.specification import Condition
from paribus.design.sample.time_steps import StepArgument
from paribus.postestimation.event_study.result import EventStudy
from paribus.postestimation.event_study.study import Window, run_event_study


def event_study(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    treated: str | None = None,
    cohort: str | None = None,
    method: str = "sun_abraham",
    window: Window | None = None,
    step: StepArgument = None,
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    vcov: Vcov | None = None,
    cluster: Cluster | None = None,
) -> EventStudy:
    """Estimate the effects of a treatment by the time since its start (staggered difference-in-differences).

    Parameters
    ----------
    formula : str
        ``y ~ 1``, or ``y ~ controls | further effects``. The effects of `unit` and `time` are always absorbed.
    data : data frame, mapping, path or scan
        As in `regress`.
    unit, time : str
        The columns that identify the units and the times. Times are numbers or dates.
    treated : str, optional
        A 0/1 column that never returns to 0 within a unit. Give this or `cohort`.
    cohort : str, optional
        A column with each unit's first treated time. Missing, 0 or a time after the last means never.
    method : {"sun_abraham", "imputation", "twfe"}, default "sun_abraham"
        The estimator of Sun and Abraham (2021), that of Borusyak, Jaravel and Spiess (2024), or two-way fixed effects
        with event-time dummies, which is biased if the effects differ between cohorts.
    window : (int, int), optional
        The first and the last event time to report; None leaves that side open. It changes no estimate.
    step : optional
        The length of one step of event time, which is inferred by default. "observed" counts the times in the data.
    where, weights, counts : optional
        As in `regress`.
    vcov, cluster : optional
        As in `regress`, but the default is to cluster by `unit`.

    Returns
    -------
    EventStudy

    Examples
    --------
    >>> castle = pb.example("castle")
    >>> study = pb.event_study("homicide ~ 1", castle, unit="state", time="year", treated="treated", window=(-3, 2))
    >>> study.tidy()["event_time"].to_list()
    [-3, -2, 0, 1, 2]
    """
    return run_event_study(
        formula,
        data,
        unit=unit,
        time=time,
        treated=treated,
        cohort=cohort,
        method=method,
        window=window,
        step=step,
        where=where,
        weights=weights,
        counts=counts,
        vcov=vcov,
        cluster=cluster,
    )
