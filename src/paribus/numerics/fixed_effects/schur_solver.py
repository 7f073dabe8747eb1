"""Solve S x = b and find the rank of S, by a method that suits its sparsity and its conditioning."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.errors import EstimationError
from paribus.numerics.decomposition import invert_pivoted_cholesky
from paribus.numerics.fixed_effects.assembly import AssembledSchurMatrix, assemble_schur_matrix
from paribus.numerics.fixed_effects.border import add_border, split_border
from paribus.numerics.fixed_effects.components import invert_positive
from paribus.numerics.fixed_effects.conjugate_gradient import Operator, scale_rows, solve_conjugate_gradient
from paribus.numerics.fixed_effects.envelope import EnvelopeFactor, factorize_envelope
from paribus.numerics.fixed_effects.nullity import (
    MAX_PROBES,
    PIVOT_TOLERANCE,
    count_null_vectors,
    draw_probes,
    find_anchors,
)
from paribus.numerics.fixed_effects.preconditioner import build_preconditioner
from paribus.numerics.fixed_effects.schur import SchurComplement
from paribus.numerics.fixed_effects.sparse_factor import plan_sparse_factor
from paribus.runtime import limits
from paribus.runtime.simd import LANES, split_into_panels
from paribus.runtime.threads import get_thread_count, map_parallel

DIRECT_LEVELS = 500
# The envelope factorization always loads Numba, which a smaller problem may not need.
_MAX_INTERPRETED_CELLS = 30_000
# The Jacobi preconditioner is used if it converges in about the time that the approximate Cholesky factor would take.
_MAX_JACOBI_ITERATIONS_IMPLICIT, _MAX_JACOBI_ITERATIONS_ASSEMBLED = 70, 25
# Iterations with the approximate factor before a complete one is considered, and their cost per entry of S.
ITERATIONS_BEFORE_FACTORIZATION, _ITERATION_FLOPS_PER_ENTRY = 300, 100
# The typical total for further probes of the null space.
_PROBE_ITERATIONS = 500


class SchurSolver:
    """Uses Cholesky on small systems and small envelopes, and preconditioned conjugate gradients on the others.

    Parameters
    ----------
    schur : SchurComplement
    connected_sets : mapping
        The connected set of each level, for each component of D that holds dummies. Each set has one null vector.
    """

    def __init__(self, schur: SchurComplement, connected_sets: Mapping[int, Codes]) -> None:
        self.schur = schur
        self._connected_sets, components = connected_sets, range(len(schur.columns))
        self._column_components = np.repeat(
            [component if component in connected_sets else -1 for component in components], np.diff(schur.offsets)
        )
        # Fixing one level of each set and every collinear slope at zero leaves the null vectors that no graph shows.
        self._is_pinned = schur.squared_norms == 0
        self._is_zero_column = self._is_pinned.copy()
        for component, labels in self._connected_sets.items():
            first_levels = np.flatnonzero(np.diff(np.maximum.accumulate(labels), prepend=-1))
            self._is_pinned[schur.offsets[component] + first_levels] = True
            self._is_zero_column[schur.offsets[component] + first_levels[np.bincount(labels) == 1]] = True
        self._border, self._inner = split_border(schur)
        dropped_count = len(components) - len(self._inner.columns)
        self._inner_sets = {j - dropped_count: labels for j, labels in connected_sets.items() if j >= dropped_count}
        # Threads that share a solver set this, so that no result depends on the order of their calls.
        self.is_method_fixed = False
        self._rank_error, self._is_rank_exact = 0, len(components) == 1 and schur.slopes is None
        self._extra_nullity: int | None = 0 if self._is_rank_exact else None

    @cached_property
    def _envelope_factor(self) -> EnvelopeFactor | None:
        if self.schur.size <= DIRECT_LEVELS and self.schur.cell_count <= _MAX_INTERPRETED_CELLS:
            return None
        # Fixing the level with the largest norm in each set gives the best conditioning.
        is_pinned = find_anchors(self.schur, self._connected_sets) == np.arange(self.schur.size)
        is_pinned |= self.schur.squared_norms == 0
        factor = factorize_envelope(self._border, self._inner, self._inner_sets, is_pinned)
        return None if factor is None or (self._is_rank_exact and factor.rank != self.rank) else factor

    @cached_property
    def _method(self) -> tuple[AssembledSchurMatrix | None, Operator | None, int | None]:
        """S if it is assembled, the preconditioner once Jacobi's has stalled, and its rank if it is complete."""
        return assemble_schur_matrix(self._border, self._inner, max(16 * self.schur.size, 2**16), 16), None, None

    @cached_property
    def _sorted_inner(self) -> SchurComplement:
        return self._inner.sort_groups(self._inner_sets)

    @property
    def iterative(self) -> bool:
        return self._envelope_factor is None and (self.schur.size > DIRECT_LEVELS or self._method[0] is None)

    def solve(self, sums: Floats, scale: Floats, initial: Floats, gram: Floats | None = None) -> Floats:
        """Return a solution for the (m, k) right-hand sides `sums`, iterating from `initial`.

        The tolerance is relative to the (k,) `scale`. If `gram` is passed, sums' S^-1 sums is subtracted from it.
        """
        k = sums.shape[1]
        if self._envelope_factor is not None:
            x, residual = self._envelope_factor.solve(sums), None
        elif not self.iterative:
            x, residual = self.inverse_factor @ (self.inverse_factor.T @ sums), None
        elif self._extra_nullity is not None:
            x, residual = self._iterate(sums, scale, initial)
        else:  # Probes for the rank use the spare lanes of the same panels.
            probes = draw_probes(self.schur, 2 + (-k - 2) % LANES, 0)
            solutions, residuals = self._iterate(
                np.hstack([sums, np.zeros_like(probes)]),
                np.concatenate([scale, np.full(probes.shape[1], np.sqrt(len(sums)))]),
                np.hstack([initial, probes]),
            )
            if (factor_rank := self._method[2]) is not None:
                self.set_rank(factor_rank, 0)
            else:
                nullity = count_null_vectors(
                    self.schur,
                    self._connected_sets,
                    solutions[:, k:],
                    self._project_probes,
                    self._count_by_factorization,
                )
                self._extra_nullity, self._rank_error = nullity.count, nullity.error
            x, residual = solutions[:, :k], residuals[:, :k]
        if gram is not None:  # The residual term makes the error second order in that of the solution.
            explained = x.T @ (sums if residual is None else sums + residual)
            gram -= (explained + explained.T) / 2
        return np.ascontiguousarray(x)

    def set_rank(self, rank: int, error: int) -> None:
        """Use `rank`, which is accurate to within `error`, instead of computing it."""
        self._extra_nullity, self._rank_error = max(int((~self._is_pinned).sum()) - rank, 0), error
        self._is_rank_exact = not error

    @property
    def rank_error(self) -> int:
        """A bound on the error of `rank`, which is zero if `rank` is exact."""
        return self._rank_error if self.rank else 0

    @property
    def rank(self) -> int:
        if self._extra_nullity is None and self.iterative:
            self.solve(empty := np.zeros((self.schur.size, 0)), np.zeros(0), empty)
        if self._extra_nullity is None:
            return self._envelope_factor.rank if self._envelope_factor else self.inverse_factor.shape[1]
        return int((~self._is_pinned).sum()) - self._extra_nullity

    @cached_property
    def inverse_factor(self) -> Floats:
        """The (m, rank) matrix R such that R R' is a generalized inverse of S. It takes m^2 memory and m^3 time."""
        schur = self.schur
        matrix = self._method[0] or assemble_schur_matrix(self._border, self._inner, schur.size**2, np.inf)
        assert matrix is not None
        free = np.flatnonzero(~self._is_pinned)
        tolerance, max_rank = (1e-15, self.rank) if self._is_rank_exact else (PIVOT_TOLERANCE, len(free))
        block = matrix.to_dense().take(free, 0).take(free, 1)
        factor = invert_pivoted_cholesky(block, schur.squared_norms[free] ** -0.5, tolerance, max_rank)
        inverse_factor = np.zeros((schur.size, factor.shape[1]))
        inverse_factor[free] = factor
        return inverse_factor

    def _count_by_factorization(self) -> int | None:
        """Return the nullity beyond the connected sets, or None if a sparse factorization costs more than probes."""
        matrix, preconditioner, _ = self._method
        if matrix is None or preconditioner is None or self.schur.size <= limits.MAX_DENSE_LEVELS:
            return None
        plan = plan_sparse_factor(matrix, self.schur.squared_norms * ~self._is_zero_column)
        if plan is None or plan.flop_count > _PROBE_ITERATIONS * _ITERATION_FLOPS_PER_ENTRY * plan.scaled.nnz:
            return None
        return max(int((~self._is_pinned).sum()) - plan.factorize().rank, 0)

    def _project_probes(self, probes: Floats) -> Floats:
        """Project (m, k) `probes` on the null space of S."""
        return self._iterate(np.zeros_like(probes), np.full(probes.shape[1], np.sqrt(len(probes))), probes)[0]

    def _iterate(self, sums: Floats, scale: Floats, initial: Floats) -> tuple[Floats, Floats]:
        """Return the solution and its residual."""
        k = sums.shape[1]
        sums = self._project_on_range(sums)
        panels, residuals = split_into_panels(initial), split_into_panels(sums)
        scales = [panel[0] for panel in split_into_panels(scale[None])]
        matrix, preconditioner, factor_rank = self._method

        def multiply_matrix(panel: Floats) -> Floats:
            add_border(self._border, panel, out := (matrix or self._sorted_inner).multiply(panel))
            return out

        def try_solve(precondition: Operator, max_iterations: int, stop_on_stagnation: bool) -> bool:
            solve = partial(solve_conjugate_gradient, multiply_matrix, precondition)

            def solve_panel(i: int) -> bool:
                return solve(panels[i], residuals[i], scales[i], max_iterations, stop_on_stagnation)

            indices = range(len(panels))
            is_parallel = matrix is not None or len(panels) % get_thread_count() == 0
            return all(map_parallel(solve_panel, indices) if is_parallel else [solve_panel(i) for i in indices])

        for x, residual in zip(panels, residuals):
            if x.any():
                residual -= multiply_matrix(x)
        jacobi_iterations = _MAX_JACOBI_ITERATIONS_IMPLICIT if matrix is None else _MAX_JACOBI_ITERATIONS_ASSEMBLED
        jacobi = None if preconditioner else partial(scale_rows, self._invert_diagonal(matrix))
        has_converged = jacobi is not None and try_solve(jacobi, jacobi_iterations, stop_on_stagnation=True)
        if jacobi and not has_converged:
            matrix = matrix or assemble_schur_matrix(self._border, self._inner, 4 * self.schur.cell_count + 2**22, 400)
            preconditioner = jacobi if matrix is None else self._build_approximate_factor(matrix)
        can_factorize = self.schur.size <= limits.MAX_DENSE_LEVELS
        if preconditioner and matrix and not can_factorize and factor_rank is None:
            has_converged = try_solve(preconditioner, ITERATIONS_BEFORE_FACTORIZATION, stop_on_stagnation=False)
            squared_norms = self.schur.squared_norms * ~self._is_zero_column
            if not has_converged and (plan := plan_sparse_factor(matrix, squared_norms)):
                # Iterate for as long as the factorization would take, allowing for the probes that it makes needless.
                budget = int(plan.flop_count / (_ITERATION_FLOPS_PER_ENTRY * plan.scaled.nnz))
                budget //= MAX_PROBES // LANES if self._extra_nullity is None else 1
                has_converged = try_solve(preconditioner, budget, stop_on_stagnation=False)
                factor = None if has_converged else plan.factorize()
                if factor is not None and (not self._is_rank_exact or factor.rank == self.rank):
                    preconditioner, factor_rank = factor.solve, factor.rank
        max_iterations = limits.MAX_SOLVER_ITERATIONS // (20 if can_factorize or factor_rank is not None else 1)
        if not self.is_method_fixed:
            self._method = matrix, preconditioner, factor_rank
        if preconditioner and not has_converged and not try_solve(preconditioner, max_iterations, False):
            if can_factorize:
                residual = sums - np.hstack([multiply_matrix(panel) for panel in split_into_panels(initial)])[:, :k]
                return initial + self.inverse_factor @ (self.inverse_factor.T @ residual), np.zeros_like(sums)
            raise EstimationError(
                f"The absorbed fixed effects did not converge in {max_iterations:,} iterations: "
                "their levels are too weakly connected, or the weights are too uneven.",
                "Absorb fewer effects, or keep the well-connected part of the data.",
            )
        return np.hstack(panels)[:, :k], np.hstack(residuals)[:, :k]

    def _build_approximate_factor(self, matrix: AssembledSchurMatrix) -> Operator:
        inverse_diagonal = self._invert_diagonal(matrix)
        if self.schur.slopes is None:
            # The factor's sets are then those of S. Fixing one level of each keeps rounding errors from accumulating.
            inverse_diagonal[self._column_components >= 0] = 0
        return build_preconditioner(matrix, self._column_components, inverse_diagonal).solve

    def _project_on_range(self, sums: Floats) -> Floats:
        """Remove the rounding error that lies outside the range of S, in which each connected set sums to zero."""
        sums = sums * ~self._is_zero_column[:, None]
        for component, labels in self._connected_sets.items():
            columns = slice(*self.schur.offsets[component : component + 2])
            weights = self.schur.squared_norms[columns]
            totals = np.column_stack([np.bincount(labels, column) for column in sums[columns].T])
            sums[columns] -= (weights / np.bincount(labels, weights)[labels])[:, None] * totals.take(labels, axis=0)
        return sums

    def _invert_diagonal(self, matrix: AssembledSchurMatrix | None) -> Floats:
        diagonal = self.schur.squared_norms
        if matrix is not None:
            diagonal = np.where(matrix.diagonal > 1e-10 * diagonal, matrix.diagonal, diagonal)
        return invert_positive(diagonal) * ~self._is_zero_column
