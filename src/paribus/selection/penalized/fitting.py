"""From a call of the lasso or of ridge regression to its result."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design, build_design
from paribus.design.sample.sample import Sample, skip_fingerprint_checks
from paribus.errors import DataError, EstimationError, FormulaError
from paribus.formatting.lists import format_list
from paribus.messages import Argument, Call, Message, Text
from paribus.models.coefficients import TermMapping
from paribus.models.cross_products import compute_group_grams
from paribus.postestimation.prediction.design import make_prediction_design
from paribus.postestimation.validation.folds import Folds, with_weighting
from paribus.postestimation.validation.refits import check_predicted, check_refit_count, count_training_only
from paribus.postestimation.validation.scores import compute_fold_std_error
from paribus.runtime import limits
from paribus.runtime.threads import numerical_context
from paribus.selection.call import SelectionCall
from paribus.selection.keep import resolve_kept_terms
from paribus.selection.penalized.path import PenaltyOptions, choose_penalties, solve_path
from paribus.selection.penalized.problem import ColumnRoles, Moments, PenalizedProblem
from paribus.selection.penalized.result import PenalizedResult, ValidationCurve
from paribus.selection.penalized.validation import (
    FoldErrors,
    compute_moments,
    validate_from_grams,
    validate_with_effects,
)
from paribus.selection.result import build_linear_model, to_original_units

# If the last step of the path lowers the held-out error by this share, a smaller penalty may predict better.
_MIN_RELEVANT_DECREASE = 1e-3


def fit_penalized[R: PenalizedResult](
    result_class: type[R], call: SelectionCall, options: PenaltyOptions, keep: Any
) -> R:
    with numerical_context(), skip_fingerprint_checks():
        sample = call.build_sample()
        with sample.explain_attrition():
            roles = _assign_roles(build_design(sample, allows_wide=True), keep)
            folds = call.assign_folds(sample) if options.is_validated else None
            return _fit_sample(result_class, sample, roles, folds, options)


def _assign_roles(design: Design, keep: Any) -> ColumnRoles:
    kept_terms = resolve_kept_terms(design, keep)
    penalized = design.get_column_indices([term for term in design.terms if term not in kept_terms])
    if not penalized:
        raise FormulaError(
            "The model has no column to penalize.",
            t"Add terms that are not in {Argument('keep')}, or fit it with {Call('regress')}.",
        )
    return ColumnRoles(
        design, np.array(penalized), np.array(design.get_column_indices(kept_terms, intercept=True), int)
    )


def _fit_sample[R: PenalizedResult](
    result_class: type[R], sample: Sample, roles: ColumnRoles, folds: Folds | None, options: PenaltyOptions
) -> R:
    design, grams = roles.design, None
    if folds:
        _check_size(folds, design)
    if folds and design.constant_index is not None:
        grams = compute_group_grams(folds.sample, with_weighting(design, folds.sample), folds.find_codes, folds.count)
        moments = Moments.from_gram(grams.sum(axis=0), design.constant_index)
        prediction_design = make_prediction_design(design)
    else:
        moments, prediction_design = compute_moments(sample, design)
    problem = PenalizedProblem(moments, roles)
    if not problem.outcome_varies:
        raise DataError(
            f"The outcome {design.names[design.outcome.start]!r} is the same on all {sample.n:,} observations, so "
            "there is nothing to explain.",
            "Check the column and any condition.",
        )
    l1_ratio, curve, index = options.l1_ratio, None, 0
    penalties = choose_penalties(problem, l1_ratio, sample.n) if options.penalties is None else options.penalties
    notes = list(_iter_column_notes(problem, roles))
    if folds:
        solve = partial(solve_path, penalties=penalties, l1_ratio=l1_ratio)
        if grams is None:
            errors, dropped, fold_notes = validate_with_effects(folds, roles, solve)
        else:
            rank = len(problem.kept_columns)
            errors, dropped, fold_notes = validate_from_grams(folds, roles, grams, moments.gram, rank, solve)
        curve = _build_curve(folds, errors, dropped, options.rule)
        index = curve.chosen_index
        notes += [*fold_notes, *_iter_curve_notes(curve, penalties)]

    path = solve_path(problem, penalties, l1_ratio)
    columns = design.get_column_indices(design.terms, intercept=True)
    coefficients = to_original_units(design, path)[:, columns]
    standard_deviations = np.zeros(design.width)
    standard_deviations[problem.columns] = 1 / problem.scales
    prediction_design = problem.attach_aliases(prediction_design).drop_zero_terms(path[index])
    return result_class(
        coef=TermMapping([design.names[column] for column in columns], coefficients[index].copy()),
        _model=build_linear_model(sample, prediction_design, path[index]),
        _notes=tuple(map(Message, notes)),
        penalty=float(penalties[index]),
        l1_ratio=l1_ratio,
        _penalties=penalties,
        _coefficients=coefficients,
        _standard_deviations=standard_deviations[columns],
        _is_penalized=np.isin(columns, roles.penalized),
        _curve=curve,
    )


def _check_size(folds: Folds, design: Design) -> None:
    check_refit_count(len(folds.tested))
    # The folds of a stream are fitted together, so each has its matrix even if effects are absorbed.
    is_shared = design.formula.effects and folds.sample.in_memory
    if not is_shared and (value_count := folds.count * design.width**2) > limits.MAX_PENALIZED_VALUES:
        raise EstimationError(
            f"The cross-products of {design.width:,} columns in {folds.count:,} folds are {value_count:,} values, over "
            f"the limit of {limits.MAX_PENALIZED_VALUES:,}.",
            t"Use at most {limits.MAX_PENALIZED_VALUES // design.width**2:,} {Argument('folds')}, or fewer terms.",
        )


def _build_curve(folds: Folds, errors: list[FoldErrors], dropped: Counter[str], rule: str) -> ValidationCurve:
    dropped, count = sum((fold.dropped for fold in errors), dropped), round(sum(fold.count for fold in errors))
    check_predicted(count, dropped, folds)
    rss, weights = np.array([fold.rss for fold in errors]), np.array([fold.weight for fold in errors])
    mse, std_errors = rss.sum(axis=0) / weights.sum(), compute_fold_std_error(rss / weights[:, None], weights)
    if rule == "1se" and np.isnan(std_errors).any():
        raise EstimationError(
            t"{Argument('rule', rule)} needs a standard error, and only one fold can be predicted.",
            t"Use more folds, or {Argument('rule', 'min')}.",
        )
    dropped += count_training_only(folds)
    return ValidationCurve(mse, std_errors, rule, count, frozendict(dropped), folds.description, folds.seed)


def _iter_column_notes(problem: PenalizedProblem, roles: ColumnRoles) -> Iterator[Text]:
    design, columns = roles.design, [*problem.omitted_columns, *np.setdiff1d(roles.penalized, problem.columns)]
    if names := format_list([design.names[column] for column in sorted(columns)]):
        yield (
            f"The coefficient of {names} is zero at every penalty: it is constant, or collinear with unpenalized "
            "terms or absorbed effects."
        )
    if names := format_list([term.label for term in design.terms if not term.width]):
        yield f"There is no coefficient for {names}: a factor has one level in the sample."
    if not problem.outcome_scale:
        yield (
            "The unpenalized terms and any absorbed effects fit the outcome to within rounding error, so every "
            "penalized coefficient is zero."
        )


def _iter_curve_notes(curve: ValidationCurve, penalties: Floats) -> Iterator[Text]:
    if len(penalties) > 1 and penalties[-1] and curve.mse[-1] < (1 - _MIN_RELEVANT_DECREASE) * curve.mse[:-1].min():
        yield (
            t"The held-out error is lowest at the smallest penalty, {penalties[-1]:.3g}. Smaller values of "
            t"{Argument('penalty')} may predict better."
        )
