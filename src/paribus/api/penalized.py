"""The public functions for the lasso and ridge regression."""

from collections.abc import Iterable
from typing import Any

from paribus.api.predictive import Predictive
from paribus.covariance.specification import Cluster
from paribus.design.sample.specification import Condition
from paribus.selection.call import build_selection_call
from paribus.selection.penalized.fitting import fit_penalized
from paribus.selection.penalized.path import resolve_penalty_options
from paribus.selection.penalized.result import PenalizedResult


class PenalizedFit(PenalizedResult, Predictive):
    """A lasso, ridge or elastic net fit, as `lasso` and `ridge` return it. It has no standard errors or p-values.

    Attributes
    ----------
    coef : mapping of str to float
        The coefficients at `penalty`, in the units of the data and with their zeros.
    penalty : float
        The penalty that was given or chosen.
    l1_ratio : float
        The lasso's share of the penalty.

    Examples
    --------
    >>> model = pb.lasso("log(wage) ~ educ + exper + tenure + female", pb.example("wages"), seed=1)
    >>> model.path.columns
    ['penalty', 'term_count', 'cv_mse', 'cv_std_error']
    """


def lasso(
    formula: str,
    data: Any,
    *,
    penalty: float | Iterable[float] | None = None,
    l1_ratio: float = 1.0,
    folds: int | str = 10,
    rule: str = "min",
    keep: str | Iterable[str] | None = None,
    seed: int | None = None,
    group: Any = None,
    time: str | None = None,
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    cluster: Cluster | None = None,
    keep_singletons: bool = False,
) -> PenalizedFit:
    """Fit the lasso or the elastic net, with the penalty chosen by cross-validation.

    It minimizes ``RSS / 2n + penalty * (l1_ratio * sum(|b|) + (1 - l1_ratio) * sum(b**2) / 2)``, where b are the
    coefficients of the columns standardized with divisor n. There may be more columns than observations.

    Parameters
    ----------
    formula : str
        As in `regress`, without instruments. The intercept and absorbed effects are not penalized.
    data : data frame, mapping, path or scan
        As in `regress`.
    penalty : float or iterable of float, optional
        One value, which needs no cross-validation, or those to choose from. The default is a path of 100 values.
    l1_ratio : float, default 1
        From 0, which is ridge regression, to 1, which is the lasso.
    folds : int or str, default 10
        The number of folds, a column of fold labels, or "loo".
    rule : {"min", "1se"}, default "min"
        Choose the penalty with the lowest held-out error, or the largest within one standard error of that.
    keep : str or iterable of str, optional
        Terms of the formula that are not penalized.
    seed, group, time : optional
        As in `Fit.cross_validate`. A `.` in the formula leaves out the columns that define the folds.
    where, weights, counts, keep_singletons : optional
        As in `regress`.
    cluster : str, optional
        The default for `group`, so that each cluster stays in one fold.

    Returns
    -------
    PenalizedFit

    Examples
    --------
    >>> model = pb.lasso("wage ~ educ + exper + nonwhite", pb.example("wages"), penalty=0.3)
    >>> round(model.coef["educ"], 2), model.coef["nonwhite"]
    (0.49, 0.0)
    """
    options = resolve_penalty_options(penalty, l1_ratio, rule)
    call = build_selection_call(
        "lasso" if l1_ratio else "ridge",
        formula,
        data,
        folds=folds,
        group=group,
        time=time,
        seed=seed,
        where=where,
        weights=weights,
        counts=counts,
        cluster=cluster,
        keep_singletons=keep_singletons,
    )
    return fit_penalized(PenalizedFit, call, options, keep)


def ridge(formula: str, data: Any, **options: Any) -> PenalizedFit:
    """Fit ridge regression, with the penalty chosen by cross-validation. It is `lasso` with ``l1_ratio=0``.

    Parameters
    ----------
    formula : str
        As in `lasso`.
    data : data frame, mapping, path or scan
        As in `regress`.
    **options
        The keyword arguments of `lasso`, but for `l1_ratio`.

    Returns
    -------
    PenalizedFit

    Examples
    --------
    >>> round(pb.ridge("wage ~ educ", pb.example("wages"), penalty=1).coef["educ"], 2)
    0.27
    """
    return lasso(formula, data, l1_ratio=0.0, **options)
