"""What a reader of a fit's results must know."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from paribus.arrays import Floats, Mask
from paribus.covariance.cluster_shares import MIN_EFFECTIVE_CLUSTERS
from paribus.covariance.covariance import Covariance, is_determined
from paribus.design.sample.sample import Sample
from paribus.formatting.lists import format_list
from paribus.formula.expansion import Formula
from paribus.messages import Argument, Call, Text
from paribus.models.coded_variables import iter_coded_variable_notes
from paribus.models.solution import LeastSquaresSolution

_CLASSICAL_ADVICE = t"use {Argument('vcov', 'iid')} if the errors are independent and homoskedastic"


def iter_notes(solution: LeastSquaresSolution, covariance: Covariance, standard_errors: Floats) -> Iterator[Text]:
    yield from iter_model_notes(solution, covariance)
    if covariance.error_variance > 0:
        yield from iter_standard_error_notes(solution.terms, solution.r_inverse, covariance, np.isnan(standard_errors))


def iter_sample_notes(sample: Sample, formula: Formula) -> Iterator[Text]:
    yield from sample.metadata.notes
    for step, node in {str(step): node for node, step in sample.time_steps.items()}.items():
        yield f"In {node.text}, one step of time is {step}."
    if not sample.source.has_stable_order:
        yield t"The row order of {sample.source.name} can differ on each run. Row numbers refer to {Call('augment')}."
    yield from iter_coded_variable_notes(sample, formula)


def iter_model_notes(solution: LeastSquaresSolution, covariance: Covariance) -> Iterator[Text]:
    sample = solution.sample
    yield from iter_sample_notes(sample, solution.design.formula)
    outcome = sample.specification.formula.outcome
    is_logged = outcome.is_call("log", "log2", "log10") and not solution.is_asymptotic
    if is_logged and "non-finite" in sample.dropped and sample.statistics.missing.keys() & outcome.list_columns():
        yield (
            t"{outcome.label} is undefined at zero and below, and dropping such rows can bias the estimates. "
            t"A Poisson model keeps the zeros, and its coefficients are also proportional effects: fit "
            t"{outcome.args[0].text} with {Call('glm')} and {Argument('family', 'poisson')}."
        )
    if not (solution.has_constant or solution.is_asymptotic):
        yield "The model has no constant, so R-squared is uncentered: it compares the fit with zero, not with the mean."
    if solution.effect_solver and (rank_error := solution.effect_solver.rank_error):
        yield (
            "The rank of the absorbed effects is estimated, so the residual degrees of freedom may be off by up to "
            f"{rank_error:,}, which is at most 1%."
        )
    if covariance.error_variance > 0:
        yield from covariance.notes
    elif not solution.df_resid:
        yield "There are as many parameters as observations, so the fit is perfect and has no standard errors."
    else:
        yield "The fit is perfect, so it has no standard errors. Check that no term is the outcome in another form."


def iter_standard_error_notes(
    terms: Sequence[str], contrasts: Floats, covariance: Covariance, is_nan: Mask
) -> Iterator[Text]:
    """Explain the missing standard errors and lowered degrees of freedom of the (m, k) `contrasts`."""

    def format_terms(mask: Mask) -> str:
        return format_list(list(compress(terms, mask)))

    # Under cr3 the directions of single rows include those of whole clusters, which `determined` names.
    has_cluster_directions = covariance.specification.kind == "cr3" and covariance.single_cluster_grams
    on_one_row = is_determined(None if has_cluster_directions else covariance.unit_leverage_gram, contrasts)
    if names := format_terms(on_one_row):
        yield (
            t"There is no robust standard error for {names}: it rests on a level or cell with one row. "
            t"Merge that level with another, or {_CLASSICAL_ADVICE}."
        )
    is_unexplained = is_nan & ~on_one_row
    for shares, matrix in covariance.single_cluster_grams:
        on_one_cluster = is_unexplained & is_determined(matrix, contrasts)
        if names := format_terms(on_one_cluster):
            index = int(on_one_cluster.argmax())
            cluster = shares.describe_largest_cluster(contrasts[index]) + f" for {terms[index]}" * int(
                on_one_cluster.sum() > 1
            )
            yield (
                t"There is no clustered standard error for {names}: it rests on one cluster ({cluster}). Compare the "
                t"estimate with placebo estimates that put each other cluster in its position, or {_CLASSICAL_ADVICE}."
            )
        is_unexplained &= ~on_one_cluster
    if names := format_terms(is_unexplained):
        yield (
            f"There is no standard error for {names}: its estimated variance is zero, as happens when the terms "
            "can fit each cluster's mean. Use more clusters, or another covariance."
        )
    if names := format_terms(covariance.has_negative_variance(contrasts) & ~is_nan):
        yield f"The estimated variance of {names} is negative, so its standard error uses {covariance.fallback_name}."
    if covariance.specification.effective_df and covariance.small_sample:
        dfs = covariance.small_sample.compute_df(contrasts)
        lowered = np.flatnonzero((dfs < covariance.df - 1e-6) & ~is_nan)
        if names := format_list([f"{terms[i]} ({dfs[i]:.1f} df)" for i in lowered.tolist()]):
            yield (
                t"There are fewer than {MIN_EFFECTIVE_CLUSTERS} effective clusters for {names}, so tests and "
                t"confidence intervals use those degrees of freedom. {Argument('vcov', 'cr1')} uses {covariance.df:,}."
            )
