"""The pairs bootstrap of a generalized linear model, which maximizes the likelihood again on each draw."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from paribus.arrays import Codes, Floats, Integers
from paribus.covariance.score_model import ResidualBlock
from paribus.design.matrix.design import INTERCEPT, Design
from paribus.design.sample.sample import build_sample
from paribus.errors import DataError, EstimationError
from paribus.inference.estimability import find_linear_dependencies
from paribus.inference.resampling import random_draws, samples
from paribus.inference.resampling.plan import ResamplingPlan
from paribus.models.estimator import Estimator
from paribus.models.fitting import build_specification
from paribus.models.glm.estimator import GeneralizedLinearModel
from paribus.models.glm.fitting import solve_glm
from paribus.runtime.threads import raise_if_cancelled

_OPERATION_NAME = "The pairs bootstrap"
_BATCH_SIZE = 16


@dataclass(frozen=True, eq=False)
class _DrawModel:
    """The fit's own columns under plain names, so that every draw has the same levels, bases and transformations.

    Attributes
    ----------
    nested_effects : list of str
        The columns of effects that are nested in the units. Each copy of a unit gets levels of its own.
    """

    method: GeneralizedLinearModel
    formula: str
    terms: list[str]
    columns: dict[str, np.ndarray]
    nested_effects: list[str]
    units: Codes | None

    def fit(self, frequencies: Integers) -> Floats:
        """Return the coefficients for the units' `frequencies`, with NaN for those that the draw cannot estimate."""
        raise_if_cancelled()
        repeats = frequencies if self.units is None else frequencies[self.units]
        rows = np.arange(len(repeats)).repeat(repeats)
        data = {name: values[rows] for name, values in self.columns.items()}
        copies = np.arange(len(rows)) - (repeats.cumsum() - repeats)[rows]
        data |= {name: data[name].astype(np.int64) * repeats.max() + copies for name in self.nested_effects}
        call = build_specification(self.formula, data, weights="w", counts="c" if "c" in data else None)
        try:
            sample = build_sample(call.specification, call.source)
            solution = solve_glm(self.method.family, self.method.corrects_bias, sample)[0]
        except DataError, EstimationError:  # The draw is separated, or its outcome is constant.
            return np.full(len(self.terms), np.nan)
        shares = np.abs(find_linear_dependencies(solution)[1]) * solution.column_norms[:, None]
        is_aliased = (shares > 1e-7 * shares.max(axis=0, initial=0)).any(axis=1)[solution.column_indices]
        coef = dict(zip(solution.terms, np.where(is_aliased, np.nan, solution.coef)))
        return np.array([coef.get(term, np.nan) for term in self.terms])


def draw_refit_deviations(
    method: Estimator, plan: ResamplingPlan, draw_count: int, seed: int
) -> tuple[Floats, tuple[str, ...]]:
    """Return each draw's coefficients minus the fit's, as a (draw_count, k) array, and any notes."""
    assert isinstance(method, GeneralizedLinearModel)
    solution, design = plan.solution, plan.solution.design
    extract = partial(_extract_columns, design, solution.column_indices)
    sample = samples.materialize_sample(plan, samples.build_fit_combinations(solution), _OPERATION_NAME, extract)
    sample = sample.expand_counts(_OPERATION_NAME) if plan.grouping is None else sample
    outcome, weights, offset, *regressors = sample.extra_arrays
    terms = [f"x{j}" for j in range(len(regressors))]
    columns = {"y": outcome, "w": weights, "o": offset, **dict(zip(terms, regressors))}
    columns |= {} if sample.counts is None else {"c": sample.counts}
    addends = terms[1:] if design.formula.intercept else terms if sample.effects else ["0", *terms]
    formula = "y ~ " + " + ".join([*addends, *(["offset(o)"] if design.formula.offset else [])] or ["1"])
    for i, effect in enumerate(sample.effects):
        slopes = {f"s{i}_{j}": values for j, values in enumerate(effect.slopes)}
        columns |= {f"e{i}": effect.codes, **slopes}
        formula += f" {'+' if i else '|'} e{i}" + (f"[{', '.join(slopes)}]" if slopes else "")
    nested = [f"e{i}" for i, is_nested in enumerate(plan.is_effect_nested) if is_nested]
    terms = [INTERCEPT, *terms[1:]] if design.formula.intercept else terms
    model = _DrawModel(method, formula, terms, columns, nested, sample.codes)

    def compute_batch(rng: Generator, batch: range, _: random_draws.ProgressCallback) -> Floats:
        tiles = random_draws.draw_frequencies(rng, len(batch), plan.unit_count)
        return np.array([model.fit(draw) for draw in np.hstack([values.astype(np.intp) for _, values in tiles])])

    return random_draws.run_batches(
        compute_batch, draw_count, _BATCH_SIZE, seed, "Bootstrap"
    ) - solution.coef, sample.notes


def _extract_columns(design: Design, column_indices: Integers, block: ResidualBlock) -> tuple[Floats, ...]:
    """Return the outcome, the weight of one observation, the offset and each estimated column."""
    rows, n = block.rows, len(block.rows)
    weights = design.weighting.compute_weights(rows)
    weights = (np.ones(n) if weights is None else weights) / (1 if block.counts is None else block.counts)
    regressors = design.build_matrix(rows, raw=True).multiply(np.eye(design.width)[:, column_indices])
    return block.evaluate_outcome(), weights, np.zeros(n) + design.evaluate_offset(rows), *regressors
