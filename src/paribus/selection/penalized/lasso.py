"""The path of the lasso and the elastic net: coordinate descent chooses the active set, and a solve makes it exact."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtpqrt, dtrtrs

from paribus.arrays import Floats, Integers
from paribus.errors import EstimationError
from paribus.runtime.jit import kernel
from paribus.runtime.threads import raise_if_cancelled
from paribus.selection.penalized.problem import PenalizedProblem

# The violation of the optimality conditions that is accepted, relative to the outcome's standard deviation.
_TOLERANCE = 1e-11
# If a column keeps less of its variance, given the active ones, this much is added to the diagonal of G. That makes
# the solution unique, and changes the optimality conditions by as little.
_MIN_PIVOT = 1e-12
# A solution is a poor start for a penalty that is smaller by more than this factor, so others are solved between.
_MAX_PENALTY_RATIO, _MAX_INTERMEDIATE_STEPS = 1.5, 25
_MAX_ITERATIONS = 1_000
_MAX_EXTRAPOLATED = 32


def solve_lasso_path(problem: PenalizedProblem, penalties: Floats, l1_ratio: float) -> Floats:
    """Return the (m, p) standardized coefficients for `penalties`, which decrease."""
    solver, path = _ActiveSetSolver(problem), np.zeros((len(penalties), len(problem.columns)))
    previous = float(np.abs(problem.correlations).max(initial=0)) / l1_ratio
    index = 0
    while index < len(penalties):
        raise_if_cancelled()
        penalty, active = float(penalties[index]), solver.active
        for _ in range(_MAX_INTERMEDIATE_STEPS if l1_ratio == 1 else 0):
            if (previous := previous / _MAX_PENALTY_RATIO) <= penalty:
                break
            solver.minimize(previous, 0.0)
        solver.minimize(penalty * l1_ratio, penalty * (1 - l1_ratio))
        is_stable = l1_ratio == 1 and solver.active is active and len(active) > 0
        solutions = (
            solver.extrapolate(penalties[index : index + _MAX_EXTRAPOLATED]) if is_stable else solver.values[None]
        )
        path[index : index + len(solutions), solver.active] = solutions
        index += len(solutions)
        previous = min(previous * _MAX_PENALTY_RATIO, float(penalties[index - 1]))
    return path


@kernel
def _descend_coordinates(gram: Floats, gradient: Floats, l1: float, l2: float, values: Floats) -> None:
    """Minimize over each coordinate in turn, from `values` of zero. `gradient` is that of minus the smooth part."""
    for j in range(len(values)):
        slope = gradient[j]
        for i in range(j):
            slope -= gram[j, i] * values[i]
        if abs(slope) > l1:
            values[j] = (slope - l1 if slope > 0 else slope + l1) / (gram[j, j] + l2)


class _ActiveSetSolver:
    """Each step lowers the objective and ends at the exact minimum for some signs, so no set of signs recurs.

    Attributes
    ----------
    active, values : (k,)
        The columns whose coefficients are not zero, and those coefficients.
    """

    def __init__(self, problem: PenalizedProblem) -> None:
        self._problem, self._l2, self._jitter = problem, 0.0, 0.0
        self._correlations, self._tolerance = problem.correlations, _TOLERANCE * problem.outcome_scale
        width = len(problem.columns)
        self.active, self.values = np.zeros(0, np.intp), np.zeros(0)
        # Minus the gradient of the smooth part at the last minimum, with zeros for the active columns.
        self._gradient = self._correlations
        # The upper Cholesky factor of G + (l2 + jitter) I, on the leading active columns.
        self._factor = np.zeros((0, 0), order="F")
        # The rows of G for the columns that were ever candidates, and the index of each column's row.
        self._rows, self._row_count, self._row_indices = np.empty((width, width)), 0, np.full(width, -1)

    @property
    def _shift(self) -> float:
        return self._l2 + self._jitter

    def minimize(self, l1: float, l2: float) -> None:
        if l2 != self._l2:
            self._l2, self._factor = l2, self._factor[:0, :0]
        for _ in range(_MAX_ITERATIONS):
            while len(self._factor) < len(self.active):
                self._extend_factor()
            self._solve_active(l1)
            self._gradient = gradient = self._correlations - self._multiply(self.values)
            gradient[self.active] = 0
            magnitudes = np.abs(gradient)
            # Large coefficients that cancel, on nearly collinear columns, raise the gradient's rounding error.
            threshold = l1 + self._tolerance
            if len(candidates := (magnitudes > threshold).nonzero()[0]):
                candidates = candidates[magnitudes[candidates] > threshold + 1e-14 * np.abs(self.values).sum()]
            if not len(candidates):
                return
            self._activate(candidates[np.argsort(-magnitudes[candidates], kind="stable")], gradient, l1)
        raise EstimationError(
            f"The lasso did not converge at an L1 penalty of {l1:g}, since its columns are nearly collinear.",
            "Give larger penalties, or remove columns that duplicate others.",
        )

    def extrapolate(self, penalties: Floats) -> Floats:
        """Return the lasso's (m, k) `values` at the leading `penalties` that share the signs of the first, solved last.

        They are linear in the penalty.
        """
        signs, decrements = np.sign(self.values), penalties[0] - penalties[:, None]
        direction = dpotrs(self._factor, signs)[0]
        solutions, slopes = self.values + decrements * direction, self._multiply(direction)
        slopes[self.active] = 0
        is_optimal = np.abs(self._gradient - decrements * slopes).max(axis=1) <= penalties + self._tolerance
        is_optimal &= (solutions * signs).min(axis=1) > 0
        solutions = solutions[: len(penalties) if is_optimal.all() else max(int(is_optimal.argmin()), 1)]
        self.values = solutions[-1]
        return solutions

    def _multiply(self, values: Floats) -> Floats:
        """Return G times the vector that has `values` in the active columns."""
        weights = np.zeros(self._row_count)
        weights[self._row_indices[self.active]] = values
        return weights @ self._rows[: self._row_count]

    def _get_block(self, rows: Integers, columns: Integers) -> Floats:
        return self._rows[self._row_indices[rows, None], columns]

    def _activate(self, candidates: Integers, gradient: Floats, l1: float) -> None:
        candidates = candidates[: max(len(self.active), 32)]
        if len(uncached := candidates[self._row_indices[candidates] < 0]):
            start, self._row_count = self._row_count, self._row_count + len(uncached)
            self._rows[start : self._row_count] = self._problem.compute_rows(uncached)
            self._row_indices[uncached] = np.arange(start, self._row_count)
        values = np.zeros(len(candidates))
        _descend_coordinates(self._get_block(candidates, candidates), gradient[candidates], l1, self._shift, values)
        is_moved = np.abs(values) > 1e-3 * self._tolerance
        is_moved[0] = True
        self.active = np.concatenate([self.active, candidates[is_moved]])
        self.values = np.concatenate([self.values, values[is_moved]])

    def _extend_factor(self) -> None:
        """Factorize the remaining active columns or, if one is collinear, raise the jitter and start again."""
        size = len(self._factor)
        rows = self._get_block(self.active[size:], self.active)
        cross, block = rows[:, :size].T, rows[:, size:]
        block.flat[:: len(block) + 1] += self._shift
        cross = dtrtrs(self._factor, cross, trans=1)[0] if size else cross
        corner, failed_order = dpotrf(block - cross.T @ cross if size else block)
        if failed_order or (not self._jitter and np.abs(corner.diagonal()).min() ** 2 < _MIN_PIVOT):
            self._jitter, self._factor = max(10 * self._jitter, _MIN_PIVOT), self._factor[:0, :0]
            return
        factor = np.zeros((len(self.active),) * 2, order="F")
        factor[:size, :size], factor[:size, size:], factor[size:, size:] = self._factor, cross, corner
        self._factor = factor

    def _solve_active(self, l1: float) -> None:
        """Minimize over the active columns with their signs fixed, dropping each that reaches zero on the way."""
        while len(self.active):
            signs = np.sign(self.values)
            solution = dpotrs(self._factor, self._correlations[self.active] - l1 * signs)[0]
            if (solution * signs).min() > 0:
                self.values = solution
                return
            self._step_to_zero(solution - self.values)

    def _step_to_zero(self, direction: Floats) -> None:
        rates = np.where(self.values == 0, -np.inf, direction / self.values)
        index = int(rates.argmin())
        is_kept = np.arange(len(rates)) != index
        self.active, self.values = self.active[is_kept], (self.values - direction / rates[index])[is_kept]
        previous, size = self._factor, len(self.active)
        self._factor = factor = np.zeros((size, size), order="F")
        factor[:index, :index], factor[:index, index:] = previous[:index, :index], previous[:index, index + 1 :]
        if index < size:  # A QR update folds the removed row into the trailing triangle.
            trailing, row = previous[index + 1 :, index + 1 :], previous[index : index + 1, index + 1 :]
            factor[index:, index:] = dtpqrt(0, min(size - index, 8), trailing, row)[0]
