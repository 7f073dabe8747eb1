"""The contribution of absorbed effects to a row's leverage: d'(D'WD)⁻d, where d is its row of dummies and slopes.

The largest effect F is already orthogonal. The others add v'S⁻v, where v is their row minus its projection on F.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paribus.arrays import Codes, Floats, Integers
from paribus.errors import EstimationError
from paribus.messages import Text
from paribus.numerics.fixed_effects.schur import SchurComplement
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.runtime import limits
from paribus.runtime.jit import kernel
from paribus.runtime.threads import single_blas_thread

# For each effect: the rows' levels, and each component's values there (None for ones), from a projection's `locate`.
EffectLocations = Sequence[tuple[Codes, Sequence[Floats | None]]]


@dataclass(frozen=True, eq=False)
class EffectLeverage:
    """A picklable function from rows to their leverage. F has p components, and the other effects have m levels.

    Attributes
    ----------
    eliminated_components, remaining_components : sequence of int
    inverse : (p, groups)
        The diagonal of (F'WF)^-1.
    offsets : array
        The index of each remaining component's first column.
    root : (m, r)
        R such that R R' = S⁻.
    starts, columns, means : array
        The coefficients of each column's regression on F, in CSR format by group. `means` is (entries, p).
    """

    eliminated_components: Sequence[int]
    remaining_components: Sequence[int]
    inverse_norms: Floats
    offsets: Codes
    inverse_factor: Floats
    starts: Integers
    columns: Codes
    means: Floats

    def __call__(self, located: EffectLocations) -> Floats:
        """Return the (n,) leverages at unit weight: the variances of the summed effects, over the error variance."""
        groups, group_values = self.get_eliminated_entries(located)
        leverages = np.einsum("pi,pi,pi->i", group_values, group_values, self.inverse_norms.take(groups, axis=1))
        if self.inverse_factor.size:
            entries = groups, group_values, *self._get_remaining_entries(located)
            _add_row_forms(*entries, *self._group_arrays, *self._quadratic_forms, leverages)
        return leverages

    def get_eliminated_entries(self, located: EffectLocations) -> tuple[Codes, Floats]:
        """Return each row's group, and its (p, n) entries in F."""
        codes, values = _select_components(located, self.eliminated_components)
        return codes[0], values

    def fill_orthonormal(self, located: EffectLocations, out: Floats) -> None:
        """Write to `out` the (r, n) orthonormal columns that the other effects add to F."""
        rows = np.zeros(out.shape[::-1])
        entries = *self.get_eliminated_entries(located), *self._get_remaining_entries(located)
        _add_orthonormal_rows(*entries, *self._group_arrays, self.inverse_factor, rows)
        out[:] = rows.T

    def _get_remaining_entries(self, located: EffectLocations) -> tuple[Codes, Floats]:
        codes, values = _select_components(located, self.remaining_components)
        return np.stack(codes) + self.offsets[:-1, None], values

    @property
    def _group_arrays(self) -> tuple[Integers, Codes, Floats]:
        return self.starts, self.columns, self.means

    @cached_property
    def _quadratic_forms(self) -> tuple[Floats, Floats]:
        """S⁻, and the (groups, p, p) quadratic forms of each group's means in it."""
        with single_blas_thread:
            schur_inverse = self.inverse_factor @ self.inverse_factor.T
        p, groups = self.inverse_norms.shape
        group_forms = np.zeros((groups, p, p))
        _add_group_forms(*self._group_arrays, schur_inverse, group_forms)
        return schur_inverse, group_forms


def count_remaining_levels(solver: FixedEffectSolver) -> int:
    """Return the number of levels apart from those of the largest effect."""
    return sum(solver.components[j].factorization.level_count for j in solver.remaining_components)


def build_effect_leverage(
    solver: FixedEffectSolver, operation_name: Text = "Exact leverage", fix: Text = "Absorb fewer effects."
) -> EffectLeverage:
    """Return the leverage function. `operation_name` and `fix` appear in the error for too many levels."""
    if (level_count := count_remaining_levels(solver)) > limits.MAX_DENSE_LEVELS:
        raise EstimationError(
            t"{operation_name} needs a dense inverse over the {level_count:,} absorbed levels "
            t"outside the largest effect, and the limit is {limits.MAX_DENSE_LEVELS:,}.",
            fix,
        )
    inverse_norms = np.stack([solver.components[j].inverse_squared_norms for j in solver.eliminated_components])
    fields = solver.eliminated_components, solver.remaining_components, inverse_norms
    if solver.schur_solver is None:
        no_codes = np.zeros(0, np.int32)
        return EffectLeverage(*fields, no_codes, np.zeros((0, 0)), np.zeros(0, int), no_codes, inverse_norms[:0])
    schur = solver.schur_solver.schur
    with single_blas_thread:
        inverse_factor = solver.schur_solver.inverse_factor
    return EffectLeverage(*fields, schur.offsets, inverse_factor, *_compute_group_means(schur))


def _select_components(located: EffectLocations, indices: Sequence[int]) -> tuple[list[Codes], Floats]:
    components = [(codes, multipliers) for codes, values in located for multipliers in values]
    entries = np.empty((len(indices), len(located[0][0])))
    for row, j in zip(entries, indices):
        row[:] = 1 if components[j][1] is None else components[j][1]
    return [components[j][0] for j in indices], entries


def _compute_group_means(schur: SchurComplement) -> tuple[Integers, Codes, Floats]:
    p, groups = schur.inverse_norms.shape
    capacity = min(schur.columns.size, groups * schur.size)
    starts, columns, means = np.zeros(groups + 1, np.int64), np.empty(capacity, np.int32), np.zeros((capacity, p))
    _add_means(*schur.get_kernel_arguments((0, groups)), starts, columns, means)
    return starts, columns[: starts[-1]], means[: starts[-1]]


@kernel
def _add_means(
    begin: int,
    end: int,
    cell_starts: Integers,
    codes: Codes,
    offsets: Codes,
    values: Floats | None,
    slopes: Floats | None,
    weights: Floats | None,
    inverse_norms: Floats,
    starts: Integers,
    columns: Codes,
    means: Floats,
) -> None:
    entry_indices, entry_count = np.full(offsets[-1], -1, np.int64), 0
    for group in range(begin, end):
        for s in range(len(codes)):
            for i in range(cell_starts[group], cell_starts[group + 1]):
                column = offsets[s] + codes[s, i]
                if entry_indices[column] < starts[group]:
                    entry_indices[column], columns[entry_count] = entry_count, column
                    entry_count += 1
                value = (1.0 if weights is None else weights[i]) * (1.0 if values is None else values[s, i])
                means[entry_indices[column], 0] += value * inverse_norms[0, group]
                if slopes is not None:
                    for p in range(len(slopes)):
                        means[entry_indices[column], 1 + p] += value * slopes[p, i] * inverse_norms[1 + p, group]
        starts[group + 1] = entry_count


@kernel
def _add_group_forms(
    starts: Integers, columns: Codes, means: Floats, schur_inverse: Floats, group_forms: Floats
) -> None:
    for group in range(len(group_forms)):
        for p in range(means.shape[1]):
            for a in range(starts[group], starts[group + 1]):
                row, total = schur_inverse[columns[a]], 0.0
                for b in range(starts[group], starts[group + 1]):
                    total += row[np.uint32(columns[np.uint64(b)])] * means[np.uint64(b), p]
                for q in range(means.shape[1]):
                    group_forms[group, p, q] += total * means[a, q]


@kernel
def _add_row_forms(
    groups: Codes,
    group_values: Floats,
    cell_columns: Codes,
    values: Floats,
    starts: Integers,
    columns: Codes,
    means: Floats,
    schur_inverse: Floats,
    group_forms: Floats,
    out: Floats,
) -> None:
    for i in range(len(groups)):
        group, form = groups[i], 0.0
        for s in range(len(cell_columns)):
            row, total = schur_inverse[cell_columns[s, i]], 0.0
            for t in range(len(cell_columns)):
                total += row[cell_columns[t, i]] * values[t, i]
            for p in range(len(group_values)):
                cross = 0.0
                for b in range(starts[group], starts[group + 1]):
                    cross += row[np.uint32(columns[np.uint64(b)])] * means[np.uint64(b), p]
                total -= 2 * group_values[p, i] * cross
            form += values[s, i] * total
        for p in range(len(group_values)):
            for q in range(len(group_values)):
                form += group_values[p, i] * group_values[q, i] * group_forms[group, p, q]
        out[i] += max(form, 0.0)


@kernel
def _add_orthonormal_rows(
    groups: Codes,
    group_values: Floats,
    cell_columns: Codes,
    values: Floats,
    starts: Integers,
    columns: Codes,
    means: Floats,
    inverse_factor: Floats,
    out: Floats,
) -> None:
    r = inverse_factor.shape[1]
    explained, last = np.zeros((len(group_values), r)), -1
    for i in range(len(groups)):
        if groups[i] != last:
            explained[:], last = 0.0, groups[i]
            for b in range(starts[last], starts[last + 1]):
                for p in range(len(group_values)):
                    source, coefficient = inverse_factor[columns[b]], means[b, p]
                    for j in range(r):
                        explained[p, j] += coefficient * source[j]
        for s in range(len(cell_columns)):
            source, coefficient = inverse_factor[cell_columns[s, i]], values[s, i]
            for j in range(r):
                out[i, j] += coefficient * source[j]
        for p in range(len(group_values)):
            coefficient = group_values[p, i]
            for j in range(r):
                out[i, j] -= coefficient * explained[p, j]
