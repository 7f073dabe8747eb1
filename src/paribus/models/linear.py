"""The estimators of `regress`, which the formula chooses among."""

from paribus.design.matrix.design import build_design
from paribus.design.sample.sample import Sample
from paribus.models.estimator import Estimator, make_least_squares_estimator
from paribus.models.least_squares import fit_least_squares
from paribus.models.solution import LeastSquaresSolution
lazy from paribus.models.two_stage import TwoStageLeastSquares


def solve_linear_model(sample: Sample) -> tuple[LeastSquaresSolution, Estimator]:
    solution = fit_least_squares(sample, build_design(sample))
    return solution, choose_linear_estimator(solution)


def choose_linear_estimator(solution: LeastSquaresSolution) -> Estimator:
    return TwoStageLeastSquares() if solution.design.endogenous else make_least_squares_estimator(solution)
