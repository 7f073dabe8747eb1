"""The public functions that fit one model."""

from typing import Any

from paribus.api.fit import Fit
from paribus.covariance.specification import Cluster, Vcov
from paribus.design.sample.specification import Condition
from paribus.models.fitting import build_specification, fit_model
from paribus.models.linear import solve_linear_model
lazy from paribus.models.glm.fitting import fit_glm
lazy from paribus.models.panel.between import make_between_solver
lazy from paribus.models.panel.means import build_panel_specification
lazy from paribus.models.panel.random_effects import check_unweighted, solve_random_effects


def regress(
    formula: str,
    data: Any,
    *,
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    vcov: Vcov | None = None,
    cluster: Cluster | None = None,
    keep_singletons: bool = False,
) -> Fit:
    """Fit a linear model by ordinary least squares (OLS), or by two-stage least squares (2SLS).

    Parameters
    ----------
    formula : str
        ``"y ~ x + z"``. ``"y ~ x | firm + year"`` absorbs fixed effects, and ``"y ~ x | price ~ cost"`` instruments
        price with cost.
    data : data frame, dict or path
        A Polars, pandas, Arrow or Dask frame, a LazyFrame, a DuckDB relation, a dict of columns, or a path or glob.
    where : str or polars.Expr, optional
        The rows to use, such as ``"age >= 45 & region != 'West'"``.
    weights : str, optional
        A column of precision or sampling weights.
    counts : str, optional
        A column of frequency weights, which is the same as repeating the rows.
    vcov : str, NeweyWest, DriscollKraay or Conley, optional
        The covariance estimator: "iid", "hc0" to "hc3", or "cr1" to "cr3". The default is "cr1" with `cluster`, else
        "hc1" with `weights`, else "iid".
    cluster : str or list of str, optional
        The column to cluster the standard errors by, or several for multiway clustering.
    keep_singletons : bool, default False
        Keep the observations that are alone in a level of an absorbed effect.

    Returns
    -------
    Fit

    Raises
    ------
    FormulaError, DataError, EstimationError
        If the call, the data, or the two together do not allow a correct result.

    Examples
    --------
    >>> fit = pb.regress("log(wage) ~ educ + exper", pb.example("wages"), vcov="hc1")
    >>> round(fit.coef["educ"], 4)
    0.0979
    """
    call = build_specification(
        formula,
        data,
        where=where,
        weights=weights,
        counts=counts,
        vcov=vcov,
        cluster=cluster,
        keep_singletons=keep_singletons,
    )
    return fit_model(Fit, solve_linear_model, call)


def glm(
    formula: str,
    data: Any,
    family: str,
    *,
    bias_correction: str | None = "analytical",
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    vcov: Vcov | None = None,
    cluster: Cluster | None = None,
    keep_singletons: bool = False,
) -> Fit:
    """Fit a generalized linear model by maximum likelihood, with any absorbed fixed effects.

    Rows whose outcome is predicted perfectly are dropped and counted as "separated".

    Parameters
    ----------
    formula, data, where, weights, counts, cluster, keep_singletons
        As in `regress`. ``offset(log(population))`` is a term with a coefficient of one.
    family : {"logit", "probit", "poisson", "negative_binomial", "gamma"}
        The distribution of the outcome. The last three have a log link.
    bias_correction : "analytical" or None, default "analytical"
        Whether to correct the incidental-parameter bias of logit and probit slopes with absorbed effects.
    vcov : optional
        As in `regress`. Without `cluster`, the default is "hc1" for Poisson, gamma, a fractional outcome or
        `weights`, and otherwise "iid".

    Returns
    -------
    Fit

    Examples
    --------
    >>> fit = pb.glm("married ~ educ + exper", pb.example("wages"), "logit")
    >>> fit.tidy(exponentiate=True)["estimate"].round(2).to_list()[1:]
    [1.16, 1.07]
    """
    call = build_specification(
        formula,
        data,
        where=where,
        weights=weights,
        counts=counts,
        vcov=vcov,
        cluster=cluster,
        keep_singletons=keep_singletons,
    )
    return fit_glm(Fit, call, family, bias_correction)


def between(
    formula: str,
    data: Any,
    *,
    group: str,
    weighted: bool = False,
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    vcov: Vcov | None = None,
    cluster: Cluster | None = None,
) -> Fit:
    """Fit the between estimator: OLS on the group means of the outcome and the terms.

    Parameters
    ----------
    formula, data, where, counts, vcov
        As in `regress`.
    group : str
        The column that identifies the groups, or a combination such as ``"state:county"``.
    weighted : bool, default False
        Weight each group by its number of observations, instead of equally.
    weights : str, optional
        A column that weights the means. A group then counts by its mean weight, or if `weighted` by its total.
    cluster : str or list of str, optional
        Columns that are constant within each group.

    Returns
    -------
    Fit
        Its `n` is the number of groups.

    Examples
    --------
    >>> pb.between("inv ~ value", pb.example("grunfeld"), group="firm").n
    10
    """
    solve = make_between_solver(weighted)
    call = build_panel_specification(
        formula, data, group, where=where, weights=weights, counts=counts, vcov=vcov, cluster=cluster
    )
    return fit_model(Fit, solve, call)


def random_effects(
    formula: str,
    data: Any,
    *,
    group: str,
    where: Condition = None,
    weights: None = None,
    counts: str | None = None,
    vcov: Vcov | None = None,
    cluster: Cluster | None = None,
) -> Fit:
    """Fit a model with a random intercept for each group, by Swamy and Arora's feasible GLS.

    Parameters
    ----------
    formula, data, where, counts, vcov
        As in `regress`.
    group : str
        The column that identifies the groups, or a combination such as ``"state:county"``.
    weights : None
        Weights are refused.
    cluster : str or list of str, optional
        Give the group, for standard errors that allow heteroskedasticity and any correlation within it.

    Returns
    -------
    Fit

    Examples
    --------
    >>> round(pb.random_effects("inv ~ value + capital", pb.example("grunfeld"), group="firm").coef["value"], 4)
    0.1098
    """
    check_unweighted(weights)
    call = build_panel_specification(formula, data, group, where=where, counts=counts, vcov=vcov, cluster=cluster)
    return fit_model(Fit, solve_random_effects, call)
