"""The regressions behind the tests of 2SLS. All follow from its decomposition, with no pass over the rows."""

from dataclasses import replace

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.score_model import ScoreModel
from paribus.formula.expansion import format_term
from paribus.models.least_squares import FactorizedDesign, solve_least_squares
from paribus.models.solution import LeastSquaresSolution


def find_endogenous_indices(solution: LeastSquaresSolution) -> list[tuple[int, int]]:
    """Return each endogenous term's index among the coefficients, and among the decomposition's targets."""
    targets = solution.decomposition.targets
    return [(i, targets.index(column)) for i, column in enumerate(solution.column_indices) if column in targets]


def solve_first_stage(solution: LeastSquaresSolution, column: int) -> LeastSquaresSolution:
    """Regress the endogenous column of index `column` on the controls and the instruments."""
    design = solution.design
    endogenous = next(term for term in design.endogenous if column in term.column_indices)
    terms = tuple(columns.term for columns in design.exogenous + design.instruments)
    right_side = [*([] if design.formula.intercept or design.formula.effects else ["0"]), *map(format_term, terms)]
    outcome = format_term(endogenous.term) if endogenous.width == 1 else design.names[column]
    effects = " + ".join(effect.name for effect in design.formula.effects)
    text = f"{outcome} ~ {' + '.join(right_side)}{' | ' if effects else ''}{effects}"
    formula = replace(design.formula, text=text, outcome=endogenous.term[0], terms=terms, endogenous=(), instruments=())
    design = design.with_outcome_column(formula, endogenous, column)
    return solve_least_squares(
        FactorizedDesign(
            solution.sample,
            design,
            solution.effect_solver,
            solution.cross_products,
            solution.decomposition,
            solution.column_norms,
        )
    )


def build_auxiliary_model(
    solution: LeastSquaresSolution, basis: Floats, residual_combination: Floats, rss: float
) -> ScoreModel:
    """Describe a regression on the rows of `solution` by its orthonormal regressors and its residual."""
    decomposition = solution.decomposition
    weights = np.abs(decomposition.to_original_columns(residual_combination))
    rounding_error_bound = float(weights @ decomposition.rounding_error_bounds)
    return ScoreModel(
        solution.sample,
        replace(solution.operator, basis=basis, residual_combination=residual_combination),
        solution.effect_solver,
        rss if rss > rounding_error_bound**2 else 0.0,
        rounding_error_bound,
    )


def regress_on_instruments(solution: LeastSquaresSolution, target_weights: Floats) -> ScoreModel:
    """Regress a combination of the endogenous columns and the outcome on the controls and the instruments."""
    decomposition = solution.decomposition
    rss = float(target_weights @ decomposition.residual_gram @ target_weights)
    residual_combination = decomposition.residual_combinations @ target_weights
    return build_auxiliary_model(solution, decomposition.basis, residual_combination, rss)
