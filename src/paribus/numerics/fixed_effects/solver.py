"""Weighted least squares on absorbed fixed effects."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from paribus.arrays import Floats
from paribus.numerics.factorization import split_range
from paribus.numerics.fixed_effects.components import Component, Effect, build_components
from paribus.numerics.fixed_effects.cross_table import CrossTable, can_cross_tabulate
from paribus.numerics.fixed_effects.schur import build_schur_complement
from paribus.numerics.fixed_effects.schur_solver import SchurSolver
from paribus.numerics.fixed_effects.structure import EffectStructure, FactorizedEffect
from paribus.numerics.matrix import compute_table_gram
from paribus.numerics.scatter_gather import (
    MAX_NUMPY_ROWS,
    add_by_level,
    multiply_optional,
    subtract_by_level,
    sum_block_by_level,
)
from paribus.runtime.threads import map_parallel

# Up to these sizes, `residualize_columns` holds the remaining components as a dense basis.
_MAX_BASIS_COLUMNS, _MAX_BASIS_VALUES = 128, 2**18
_MIN_BASIS_EIGENVALUE = 1e-11
# Beyond this ratio of weights, a weakly connected level can appear disconnected.
_MAX_WEIGHT_RATIO = 1e6


class FixedEffectSolver:
    """Regresses columns on fixed effects, by eliminating the largest effect and solving for the others.

    It operates on cells: rows, or sets of rows that share every level and slope.

    Parameters
    ----------
    effects : sequence of (Factorization, slopes)
    weights : (cells,) or None
        The positive total weight of each cell.
    structure : EffectStructure, optional
        The structure of `effects`, if it is already built.

    Attributes
    ----------
    components : list of Component
        Those of every effect in order, each starting with its dummies.
    eliminated_components, remaining_components : list of int
        Indices in `components`. See `EffectStructure`.
    slope_bases : list of SlopeBasis
    """

    def __init__(
        self, effects: Sequence[FactorizedEffect], weights: Floats | None, structure: EffectStructure | None = None
    ) -> None:
        self.effects, self.weights = effects, weights
        self.structure = structure or EffectStructure(effects)
        self.eliminated_components = self.structure.eliminated_components
        self.remaining_components = self.structure.remaining_components
        expanded = [build_components(i, *effect, weights) for i, effect in enumerate(effects)]
        self.components = [component for components, _ in expanded for component in components]
        self.slope_bases = [basis for _, basis in expanded]

    @classmethod
    def from_effects(cls, effects: Sequence[Effect], sqrt_weights: Floats) -> Self:
        """Build a solver for resampled rows, in which some levels may be empty. `effects` may be empty too."""
        return cls([effect.factorize() for effect in effects], sqrt_weights**2)

    def with_weights(self, weights: Floats | None) -> FixedEffectSolver:
        """Return a solver for other positive `weights`, which shares this solver's structure and rank."""
        self.structure.rank = self.structure.rank or (self.rank, self.rank_error)
        return FixedEffectSolver(self.effects, weights, self.structure)

    @cached_property
    def schur_solver(self) -> SchurSolver | None:
        """The solver for the remaining components, or None if there are none."""
        if not self.remaining_components:
            return None
        structure = self.structure
        if structure.rank is None and self._unweighted is not None:
            structure.rank = self._unweighted.rank, self._unweighted.rank_error
        schur = build_schur_complement(self._eliminated, self._remaining, self.weights, structure.layout)
        solver = SchurSolver(schur, structure.connected_sets)
        if structure.rank is not None:
            solver.set_rank(structure.rank[0] - _count_columns(self._eliminated), structure.rank[1])
        return solver

    @cached_property
    def _cross_table(self) -> CrossTable | None:
        components = self._eliminated + self._remaining
        return (
            CrossTable(components[0], components[1], self.weights)
            if can_cross_tabulate(components, self.weights)
            else None
        )

    @cached_property
    def _unweighted(self) -> FixedEffectSolver | None:
        """A solver without weights, if they are too uneven to determine the null space numerically."""
        weights = self.weights
        if weights is None or not self.remaining_components or len(self.solved_components) == 2:
            return None
        is_uneven = weights.max() > _MAX_WEIGHT_RATIO * weights.min()
        return FixedEffectSolver(self.effects, None, self.structure) if is_uneven else None

    @property
    def _eliminated(self) -> list[Component]:
        return [self.components[j] for j in self.eliminated_components]

    @property
    def _remaining(self) -> list[Component]:
        return [self.components[j] for j in self.remaining_components]

    @property
    def solved_components(self) -> list[int]:
        """The components whose sums `solve` takes, and whose tables it returns."""
        return [*self.eliminated_components, *self.remaining_components]

    @property
    def rank(self) -> int:
        remaining = self._cross_table or self.schur_solver
        return _count_columns(self._eliminated) + (remaining.rank if remaining else 0)

    @property
    def rank_error(self) -> int:
        """A bound on the error of `rank`, which is zero if `rank` is exact."""
        return self.schur_solver.rank_error if not self._cross_table and self.schur_solver else 0

    def compute_subset_rank(self, effects: Sequence[int]) -> int:
        """Return the rank of the effects at the indices `effects`."""
        if len(effects) == len(self.effects):
            return self.rank
        if len(effects) == 1:
            return _count_columns([component for component in self.components if component.effect == effects[0]])
        return FixedEffectSolver([self.effects[i] for i in effects], None).rank

    def solve(
        self,
        sums: Sequence[Floats],
        scale: Floats,
        gram: Floats | None = None,
        initial_tables: Sequence[Floats] | None = None,
    ) -> list[Floats]:
        """Return the (levels, k) effects on k columns Z, for each of `solved_components`.

        Parameters
        ----------
        sums : sequence of (levels, k)
            D'WZ for each of `solved_components`. It is overwritten.
        scale : (k,)
            The column norms of Z, to which the tolerance is relative.
        gram : (k, k), optional
            Z'WZ, from which the part that the effects explain is subtracted in place.
        initial_tables : sequence of (levels, k), optional
            An earlier result, such as that for other weights, from which to start iterating.
        """
        if self._cross_table:
            return self._cross_table.solve(sums, gram)
        count = len(self.eliminated_components)
        for component, table in zip(self._eliminated, sums):
            inverse_norms = component.inverse_squared_norms
            if gram is not None:
                gram -= compute_table_gram(table, inverse_norms)
            if self.schur_solver is None:
                _scale_rows(table, inverse_norms)
        if self.schur_solver is None:
            return list(sums)
        schur = self.schur_solver.schur
        eliminated = np.stack(sums[:count], axis=1) if count > 1 else np.ascontiguousarray(sums[0])[:, None]
        right_sides = np.vstack(sums[count:]) - schur.compute_explained_sums(eliminated)
        initial = np.zeros_like(right_sides) if initial_tables is None else np.vstack(initial_tables[count:])
        solution = self.schur_solver.solve(right_sides, scale, initial, gram)
        schur.substitute(eliminated, solution)
        return [*map(np.ascontiguousarray, eliminated.swapaxes(0, 1)), *np.split(solution, schur.offsets[1:-1])]

    def residualize(self, block: Floats, scale: Floats, sqrt_weights: Floats | None = None) -> list[Floats]:
        """Subtract the effects from a (k, cells) `block` in place, and return them as `solve` does.

        Pass `sqrt_weights` if `block` is already multiplied by it.
        """
        components = self._eliminated + self._remaining
        weights = self.weights if sqrt_weights is None else sqrt_weights
        sums = [np.zeros((component.factorization.level_count, len(block))) for component in components]
        for component, table in zip(components, sums):
            add_by_level(table, component.factorization.codes, block, multiply_optional(weights, component.values))
        tables = self.solve(sums, scale)
        for component, table in zip(components, tables):
            multipliers = multiply_optional(sqrt_weights, component.values)
            subtract_by_level(block, component.factorization.codes, table, multipliers)
        return tables

    def residualize_columns(self, block: Floats) -> Floats:
        """Subtract the effects in place from a (k, cells) `block` that is multiplied by the weights' square roots.

        Returns `block`. The effects are not returned, so small problems need only NumPy.
        """
        if self.effects and not self._is_small:
            self.residualize(block, np.sqrt(np.vecdot(block, block)), self._sqrt_weights)
            return block
        self._subtract_eliminated(block)
        if self.remaining_components:
            block -= block @ self._remaining_basis.T @ self._remaining_basis
        return block

    def prepare_for_threads(self) -> Self:
        """Fix the solution method with a trial column, so that results do not depend on the order of later calls."""
        if self.remaining_components:
            self.residualize_columns(np.random.default_rng(0).standard_normal((1, self._cell_count)))
            if not self._is_small and self.schur_solver is not None:
                self.schur_solver.is_method_fixed = True
        return self

    def build_orthonormal_dummies(self, effects: Sequence[Effect]) -> Floats:
        """Return a (d, cells) orthonormal basis for what further `effects` add to the span of this solver's."""
        components = FixedEffectSolver.from_effects(effects, self._sqrt_weights).components
        return _orthonormalize(self.residualize_columns(self._build_dummies(components)))

    def draw_null_vector(self) -> list[Floats]:
        """Return random (levels, 1) effects for each component, which sum to zero on every cell.

        They sum to zero on a new row if and only if the sum of that row's effects is estimable.
        """
        if self._unweighted is not None and len(self.components) == len(self.effects):
            return self._unweighted.draw_null_vector()
        rng = np.random.default_rng(0)
        tables, negated = [], np.zeros((1, self._cell_count))
        for component in self.components:
            magnitude = 1.0 if component.values is None else float(np.sqrt(np.mean(component.values**2))) or 1.0
            tables.append(rng.standard_normal((component.factorization.level_count, 1)) / magnitude)
            subtract_by_level(negated, component.factorization.codes, tables[-1], component.values)
        corrections = self.residualize(negated, np.sqrt([self.components[0].squared_norms.sum()]))
        for j, correction in zip(self.solved_components, corrections):
            tables[j] += correction
        return tables

    @property
    def _cell_count(self) -> int:
        return len(self.effects[0][0].codes if self.weights is None else self.weights)

    @cached_property
    def _sqrt_weights(self) -> Floats:
        return np.ones(self._cell_count) if self.weights is None else np.sqrt(self.weights)

    @property
    def _is_small(self) -> bool:
        width, n = sum(component.factorization.level_count for component in self._remaining), self._cell_count
        return n <= MAX_NUMPY_ROWS and width <= min(_MAX_BASIS_COLUMNS, _MAX_BASIS_VALUES // n)

    @cached_property
    def _remaining_basis(self) -> Floats:
        return _orthonormalize(self._subtract_eliminated(self._build_dummies(self._remaining)))

    def _subtract_eliminated(self, block: Floats) -> Floats:
        for component in self._eliminated:
            codes, values = component.factorization.codes, component.multiply_values(self._sqrt_weights)
            sums = sum_block_by_level(codes, component.factorization.level_count, block * values)
            block -= (sums * component.inverse_squared_norms).take(codes, axis=1) * values
        return block

    def _build_dummies(self, components: Sequence[Component]) -> Floats:
        """Return the (levels, cells) weighted columns of `components`, scaled to unit norm."""
        width = sum(component.factorization.level_count for component in components)
        dummies, cells, offset = np.zeros((width, self._cell_count)), np.arange(self._cell_count), 0
        for component in components:
            codes, scale = component.factorization.codes, np.sqrt(component.inverse_squared_norms)
            dummies[offset + codes, cells] = component.multiply_values(self._sqrt_weights) * scale[codes]
            offset += len(scale)
        return dummies


def _count_columns(components: Sequence[Component]) -> int:
    return sum(int(np.count_nonzero(component.squared_norms)) for component in components)


def _orthonormalize(block: Floats) -> Floats:
    eigenvalues, eigenvectors = np.linalg.eigh(block @ block.T)
    is_nonzero = eigenvalues > _MIN_BASIS_EIGENVALUE
    return (eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])).T @ block


def _scale_rows(table: Floats, factors: Floats) -> None:
    map_parallel(
        lambda rows: np.multiply(table[rows], factors[rows, None], out=table[rows]), split_range(len(table), 2**16)
    )
