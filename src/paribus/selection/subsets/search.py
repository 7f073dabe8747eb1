"""From a call of `select` to its result."""

import math
import sys
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Mask
from paribus.covariance.specification import resolve_covariance
from paribus.design.sample.sample import Sample, skip_fingerprint_checks
from paribus.errors import EstimationError, FormulaError
from paribus.formula.expansion import format_term
from paribus.messages import Argument, Call, Message
from paribus.models.fitting import fit_sample
from paribus.models.least_squares import factorize_design, solve_least_squares
from paribus.models.linear import solve_linear_model
from paribus.models.result import FitResult
from paribus.postestimation.prediction.model import SampleModel, build_predictor
from paribus.runtime.threads import numerical_context
from paribus.selection.call import SelectionCall
from paribus.selection.subsets.candidates import Candidates
from paribus.selection.subsets.exhaustive import build_subset_tree, search_exhaustively
from paribus.selection.subsets.problem import Criterion, build_problem
from paribus.selection.subsets.result import SubsetResult
from paribus.selection.subsets.stepwise import search_stepwise
from paribus.selection.subsets.validation import build_fold_problems, check_fold_size


def check_search_options(method: Any, criterion: Any, fold_options: dict[str, Any]) -> None:
    if not isinstance(method, str) or method not in ("stepwise", "exhaustive"):
        raise FormulaError(t"{Argument('method', method)} is invalid.", "Give 'stepwise' or 'exhaustive'.")
    if not isinstance(criterion, str) or criterion not in ("aic", "bic", "cv"):
        raise FormulaError(t"{Argument('criterion', criterion)} is invalid.", "Give 'aic', 'bic' or 'cv'.")
    if criterion != "cv" and (unused := [name for name, value in fold_options.items() if value is not None]):
        raise FormulaError(
            t"{Argument(unused[0])} defines folds, which {Argument('criterion', criterion)} does not use.",
            t"Give {Argument('criterion', 'cv')}, or leave it out.",
        )


def select_terms[R: SubsetResult](
    result_class: type[R], call: SelectionCall, method: str, criterion: str, keep: Any
) -> R:
    with numerical_context(), skip_fingerprint_checks():
        sample = call.build_sample()
        with sample.explain_attrition():
            return _select_on_sample(result_class, call, sample, Candidates(sample, keep), method, criterion)


def _select_on_sample[R: SubsetResult](
    result_class: type[R], call: SelectionCall, sample: Sample, candidates: Candidates, method: str, criterion_name: str
) -> R:
    design, folds = candidates.design, call.assign_folds(sample) if criterion_name == "cv" else None
    if folds:
        check_fold_size(folds, design)
    tree = build_subset_tree(candidates, len(folds.tested) if folds else 0) if method == "exhaustive" else None
    factorized = factorize_design(sample, design)
    if solve_least_squares(factorized).df_resid <= 0:
        raise EstimationError(
            f"The full model has a coefficient for each of its {sample.n:,} observations, so it fits any outcome.",
            t"Use fewer terms, or choose among them with {Call('lasso')}.",
        )
    full = build_problem(factorized)
    problems, validation = build_fold_problems(folds, design, factorized, full) if folds else ([], None)
    rank_penalty = {"aic": 2.0, "bic": math.log(sample.n), "cv": 0.0}[criterion_name]
    criterion = Criterion(sample.n, rank_penalty, max(full.thresholds[-1] ** 2, sys.float_info.min))
    if tree:
        masks, score_list = zip(*search_exhaustively(candidates, tree, problems or [full], criterion))
        best = int(np.argmax(np.array(score_list) <= min(score_list) + criterion.tolerance))
    else:
        masks, score_list = zip(*search_stepwise(candidates, full, problems, criterion))
        best = len(masks) - 1

    fit, scores = _fit_subset(sample, candidates, masks[best]), np.array(score_list)
    if validation:
        values = pl.Series("cv_rmse", np.sqrt(np.exp(scores / sample.n) / validation.weight))
    else:  # The scores lack only a constant.
        values = pl.Series(criterion_name, scores - scores[best] + getattr(fit, criterion_name))
    labels = [term.label for term in design.exogenous[: len(candidates.terms)]]
    return result_class(
        coef=fit.coef,
        _model=SampleModel(build_predictor(fit.solution), sample),
        _notes=(*(validation.notes if validation else ()), *_list_notes(fit)),
        method=method,
        criterion=criterion_name,
        selected=tuple(label for label, is_selected in zip(labels, masks[best]) if is_selected),
        excluded=tuple(label for label, is_selected in zip(labels, masks[best]) if not is_selected),
        _kept=tuple(label for label, is_kept in zip(labels, candidates.is_kept) if is_kept),
        _fit=fit,
        _steps=(_tabulate_sizes(candidates, masks) if tree else _tabulate_path(labels, masks)).with_columns(values),
        _chosen_step=best,
        _validation=validation,
    )


def _fit_subset(sample: Sample, candidates: Candidates, mask: Mask) -> FitResult:
    """Fit the model `mask` on the rows of the full model, with its levels and learned bases."""
    formula, specification = candidates.build_formula(mask), sample.specification
    subset = replace(
        sample,
        specification=replace(specification, formula=formula, common_variables=specification.formula.variables),
        variables={node: candidates.design.variables[node] for node in formula.variables},
    )
    return fit_sample(FitResult, solve_linear_model, subset, resolve_covariance("iid", None, False, sample.source))


def _list_notes(fit: FitResult) -> list[Message]:
    if not fit.rss:
        return [Message("The selected terms fit the outcome exactly. Check that none is computed from it.")]
    return []


def _tabulate_path(labels: list[str], masks: tuple[Mask, ...]) -> pl.DataFrame:
    changed = [int(np.argmax(before != after)) for before, after in pairwise(masks)]
    columns = {
        "step": range(len(masks)),
        "action": ["start", *("add" if mask[index] else "drop" for index, mask in zip(changed, masks[1:]))],
        "term": pl.Series([None, *(labels[index] for index in changed)], dtype=pl.String),
        "term_count": [int(mask.sum()) for mask in masks],
    }
    return pl.DataFrame(columns)


def _tabulate_sizes(candidates: Candidates, masks: tuple[Mask, ...]) -> pl.DataFrame:
    terms = [" + ".join(format_term(candidates.terms[index]) for index in np.flatnonzero(mask)) for mask in masks]
    return pl.DataFrame({"term_count": [int(mask.sum()) for mask in masks], "terms": [text or "1" for text in terms]})
