"""The public function that selects terms."""

from collections.abc import Iterable
from typing import Any

from paribus.api.predictive import Predictive
from paribus.covariance.specification import Cluster
from paribus.design.sample.specification import Condition
from paribus.selection.call import build_selection_call
from paribus.selection.subsets.result import SubsetResult
from paribus.selection.subsets.search import check_search_options, select_terms


class SelectedFit(SubsetResult, Predictive):
    """The least squares fit of the terms that `select` chose. It has no standard errors or p-values.

    Attributes
    ----------
    formula : str
        The selected model, as `regress` takes it.
    coef : mapping of str to float
        Its coefficients, on the observations of the full model.
    selected, excluded : tuple of str
        The terms of the full model that it has and lacks.
    method, criterion : str
        As given.

    Examples
    --------
    >>> pb.select("log(wage) ~ educ + tenure + nonwhite", pb.example("wages")).excluded
    ('nonwhite',)
    """


def select(
    formula: str,
    data: Any,
    *,
    method: str = "stepwise",
    criterion: str = "bic",
    keep: str | Iterable[str] | None = None,
    folds: int | str | None = None,
    group: Any = None,
    time: str | None = None,
    seed: int | None = None,
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    cluster: Cluster | None = None,
    keep_singletons: bool = False,
) -> SelectedFit:
    """Select the terms of a linear model, by an information criterion or by cross-validation.

    All candidates are fitted on the observations of the full model. A term enters or leaves with all of its columns,
    and an interaction stays only with its main effects.

    Parameters
    ----------
    formula : str
        The full model, as in `regress`, without instruments. Its intercept, offset and absorbed effects always stay.
    data : data frame, mapping, path or scan
        As in `regress`.
    method : {"stepwise", "exhaustive"}, default "stepwise"
        From the full model, drop or add the best term while that improves the criterion; or try every subset of at
        most 22 terms, apart from those in `keep`.
    criterion : {"bic", "aic", "cv"}, default "bic"
        "cv" is the mean squared error on held-out observations.
    keep : str or iterable of str, optional
        Terms of the formula that always stay.
    folds, group, time, seed : optional
        For "cv", as in `Fit.cross_validate`. A `.` in the formula leaves out the columns that define the folds.
    where, weights, counts, keep_singletons : optional
        As in `regress`.
    cluster : str, optional
        The default for `group`, so that each cluster stays in one fold.

    Returns
    -------
    SelectedFit

    Examples
    --------
    >>> pb.select("log(wage) ~ educ + tenure + nonwhite", pb.example("wages")).formula
    'log(wage) ~ educ + tenure'
    """
    fold_options: dict[str, Any] = {"folds": folds, "group": group, "time": time, "seed": seed, "cluster": cluster}
    check_search_options(method, criterion, fold_options)
    fold_options["folds"] = 10 if folds is None else folds
    call = build_selection_call(
        "select",
        formula,
        data,
        **fold_options,
        where=where,
        weights=weights,
        counts=counts,
        keep_singletons=keep_singletons,
    )
    return select_terms(SelectedFit, call, method, criterion, keep)
