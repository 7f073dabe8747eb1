"""The Schur complement that remains when the largest effect F is eliminated: S = D'WD - D'WF (F'WF)^-1 F'WD.

D holds the other effects. F'WF is diagonal, so S is a sum over the levels of F, which are called groups.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from paribus.arrays import Codes, Floats, Integers
from paribus.numerics.factorization import Factorization
from paribus.numerics.fixed_effects.components import Component
from paribus.runtime.jit import kernel
from paribus.runtime.memory import allocate_zeros
from paribus.runtime.simd import (
    LANES,
    allocate_panel,
    load,
    load_masked,
    make_zero_vector,
    prefetch,
    split_into_panels,
    store,
    store_masked,
)
from paribus.runtime.threads import map_parallel

_MAX_CACHED_ROWS, _MAX_UNSORTED_LEVELS = 2**14, 2**11


@dataclass(frozen=True, eq=False)
class GroupLayout:
    """The sparsity pattern of D, with its cells sorted by group.

    Attributes
    ----------
    starts : (groups + 1,)
        The index of each group's first cell.
    columns : (s, cells)
        The level codes of each of the s components.
    offsets : (s + 1,)
        The index in D of each component's first column.
    """

    starts: Integers
    columns: Codes
    offsets: Codes


@dataclass(frozen=True, eq=False)
class SchurComplement(GroupLayout):
    """S in implicit form, as cells sorted by group. D has s components and m columns; F has 1 + p components.

    Attributes
    ----------
    starts, columns, offsets
        As in `GroupLayout`.
    values : (s, cells) or None
        The entries of D, or None for ones.
    slopes : (p, cells) or None
        The entries of F, apart from its dummies.
    weights : (cells,) or None
    inverse_norms : (1 + p, groups)
        The diagonal of (F'WF)^-1.
    squared_norms : (m,)
        The diagonal of D'WD.
    """

    values: Floats | None
    slopes: Floats | None
    weights: Floats | None
    inverse_norms: Floats
    squared_norms: Floats

    @property
    def size(self) -> int:
        return len(self.squared_norms)

    @property
    def cell_count(self) -> int:
        return self.columns.shape[1]

    def partition_groups(self, max_count: int) -> list[tuple[int, int]]:
        """Return ranges of groups with similar cell counts, few enough that each can have a separate output array."""
        if self.cell_count <= 30_000:
            return [(0, len(self.starts) - 1)]
        count = min(max_count, 2 * max(1, self.cell_count // (100 * self.size)))
        edges = np.searchsorted(self.starts, np.linspace(0, self.cell_count, count + 1).astype(np.int64)).tolist()
        return list(pairwise(edges))

    def get_kernel_arguments(
        self, group_range: tuple[int, int]
    ) -> tuple[int, int, Integers, Codes, Codes, Floats | None, Floats | None, Floats | None, Floats]:
        """Return the leading arguments of every kernel that loops over groups."""
        layout = self.starts, self.columns, self.offsets
        return (*group_range, *layout, self.values, self.slopes, self.weights, self.inverse_norms)

    def drop_components(self, count: int) -> SchurComplement:
        """Drop the first `count` components. Their rows and columns of S become zero."""
        values = None if self.values is None else self.values[count:]
        return replace(self, columns=self.columns[count:], offsets=self.offsets[count:], values=values)

    def sort_groups(self, connected_sets: Mapping[int, Codes]) -> SchurComplement:
        """Return the same matrix with its groups in tiles of `connected_sets`, whose levels then stay in cache."""
        sets = {j: labels for j, labels in connected_sets.items() if np.bincount(labels).max() < len(labels) / 4}
        if self.size <= _MAX_UNSORTED_LEVELS or not sets:
            return self
        # The key has 16 bits, for which NumPy uses a radix sort.
        keys, bucket_counts = np.zeros(len(self.starts) - 1, np.uint16), (32, 2048) if len(sets) > 1 else (256,)
        for (j, labels), bucket_count in zip(sets.items(), bucket_counts):
            buckets = (labels * (bucket_count / (labels.max() + 1))).astype(np.uint16)
            keys = keys * bucket_count + buckets.take(self.columns[j].take(self.starts[:-1]))
        if (keys[1:] >= keys[:-1]).all():
            return self
        order = np.argsort(keys, stable=True)
        starts = np.concatenate([[0], np.cumsum(np.diff(self.starts).take(order))])

        def gather(rows: np.ndarray) -> np.ndarray:
            out = allocate_zeros(*rows.shape, dtype=rows.dtype)
            map_parallel(lambda i: _gather_groups(self.starts, order, rows[i], out[i]), range(len(rows)))
            return out

        return replace(
            self,
            starts=starts,
            columns=gather(self.columns),
            values=None if self.values is None else gather(self.values),
            slopes=None if self.slopes is None else gather(self.slopes),
            weights=None if self.weights is None else gather(self.weights[None])[0],
            inverse_norms=self.inverse_norms.take(order, axis=1),
        )

    def multiply(self, panel: Floats) -> Floats:
        """Return S @ panel for an (m, LANES) `panel`, without forming S."""
        out, rows = self._sum_over_groups(panel, None, 0), slice(self.offsets[0], None)
        if len(self.columns) == 1:
            out[rows] += self.squared_norms[rows, None] * panel[rows]
        return out

    def compute_explained_sums(self, sums: Floats) -> Floats:
        """Return the (m, k) matrix D'WF (F'WF)^-1 F'WZ, where `sums` is F'WZ with shape (groups, 1 + p, k)."""
        k, table = sums.shape[2], _flatten_groups(sums)
        return np.hstack([self._sum_over_groups(None, table, start) for start in range(0, k, LANES)])[:, :k]

    def substitute(self, sums: Floats, solution: Floats) -> None:
        """Overwrite `sums`, which is F'WZ, with the effects of F, given the (m, k) effects of D."""
        for i, panel in enumerate(split_into_panels(solution)):
            arguments = panel, _flatten_groups(sums), i * LANES, None
            map_parallel(partial(self._run_kernel, arguments), self.partition_groups(8))

    def _sum_over_groups(self, panel: Floats | None, sums: Floats | None, first_column: int) -> Floats:
        def sum_range(group_range: tuple[int, int]) -> Floats:
            self._run_kernel((panel, sums, first_column, out := allocate_panel(self.size)), group_range)
            return out

        return reduce(np.ndarray.__iadd__, map_parallel(sum_range, self.partition_groups(8)))

    def _run_kernel(
        self, arguments: tuple[Floats | None, Floats | None, int, Floats | None], group_range: tuple[int, int]
    ) -> None:
        _eliminate_groups(*self.get_kernel_arguments(group_range), *arguments)


def _flatten_groups(sums: Floats) -> Floats:
    return sums.reshape(-1, sums.shape[2], copy=False)


def build_group_layout(groups: Factorization, factorizations: Sequence[Factorization]) -> GroupLayout:
    """Sort the codes of `factorizations` by `groups`."""
    starts = np.zeros(groups.level_count + 1, np.int64)
    np.cumsum(groups.counts, out=starts[1:])
    level_counts = [factorization.level_count for factorization in factorizations]
    dtype = np.uint8 if len(level_counts) == 1 and level_counts[0] < 256 else np.int32
    columns = _sort_by_group(groups, starts, [factorization.codes for factorization in factorizations], dtype)
    return GroupLayout(starts, columns, np.cumsum([0, *level_counts], dtype=np.int32))


def build_schur_complement(
    eliminated: Sequence[Component],
    remaining: Sequence[Component],
    weights: Floats | None,
    layout: GroupLayout | None = None,
) -> SchurComplement:
    """Return the Schur complement of the `eliminated` components, reusing `layout` if it is passed."""
    groups = eliminated[0].factorization
    layout = layout or build_group_layout(groups, [component.factorization for component in remaining])
    sort = partial(_sort_by_group, groups, layout.starts)
    entries = []
    if any(component.values is not None for component in remaining):
        for component in remaining:
            is_nonzero = (component.squared_norms > 0).astype(float)
            entries.append(component.multiply_values(is_nonzero[component.factorization.codes]))
    slopes = [component.values for component in eliminated if component.values is not None]
    return SchurComplement(
        layout.starts,
        layout.columns,
        layout.offsets,
        sort(entries) if entries else None,
        sort(slopes) if slopes else None,
        None if weights is None else sort([weights])[0],
        np.stack([component.inverse_squared_norms for component in eliminated]),
        np.concatenate([component.squared_norms for component in remaining]),
    )


def _sort_by_group(
    groups: Factorization, starts: Integers, rows: Sequence[np.ndarray], dtype: type = float
) -> np.ndarray:
    if groups.is_contiguous and len(rows) == 1:
        return rows[0][None]
    out = allocate_zeros(len(rows), len(groups.codes), dtype=dtype)
    if groups.is_contiguous:
        map_parallel(lambda i: np.copyto(out[i], rows[i], "unsafe"), range(len(rows)))
    else:
        map_parallel(
            lambda i: _scatter_by_group(groups.codes, starts.astype(np.int32), rows[i], out[i]), range(len(rows))
        )
    return out


def find_connected_components(layout: GroupLayout, component: int) -> Codes:
    """Return the connected set of each level of `component`. Levels that share a group are connected."""
    level_count = int(layout.offsets[component + 1] - layout.offsets[component])
    return label_connected_sets(layout.starts, layout.columns[component], level_count)


def label_connected_sets(starts: Integers, codes: Codes, level_count: int) -> Codes:
    """Number the connected sets of levels, where each run codes[starts[i] : starts[i + 1]] is connected."""
    labels = np.arange(level_count, dtype=np.int32)
    _label_components(starts, codes, None, 0, labels)
    return labels


def label_pair_sets(layout: GroupLayout, first: int, second: int) -> Codes:
    """Number the connected sets of the levels of component `first`, then `second`. A cell connects its two levels."""
    first_count, second_count = np.diff(layout.offsets)[[first, second]].tolist()
    labels = np.arange(first_count + second_count, dtype=np.int32)
    _label_components(layout.starts, layout.columns[first], layout.columns[second], first_count, labels)
    return labels


@kernel
def _scatter_by_group(groups: Codes, next_indices: Codes, values: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(groups)):
        group = np.uint32(groups[i])
        out[np.uint32(next_indices[group])] = values[i]
        next_indices[group] += 1


@kernel
def _gather_groups(starts: Integers, order: Integers, values: np.ndarray, out: np.ndarray) -> None:
    index = np.uint64(0)
    for k in range(len(order)):
        prefetch(values, starts[order[min(k + 8, len(order) - 1)]])
        for i in range(np.uint64(starts[order[k]]), np.uint64(starts[order[k] + 1])):
            out[index] = values[i]
            index += np.uint64(1)


@kernel
def _label_components(starts: Integers, codes: Codes, other_codes: Codes | None, offset: int, parent: Codes) -> None:
    """Join the levels of each run of `codes`, or else each of `codes` with `offset` plus its entry in `other_codes`."""

    def merge_sets(a: np.uint32, b: np.uint32) -> int:
        merge_count = 0
        while parent[a] != parent[b]:  # Rem's union-find: a parent's index never exceeds its child's.
            if parent[a] < parent[b]:
                a, b = b, a
            next_level = np.uint32(parent[a])
            parent[a] = parent[b]
            merge_count += next_level == a
            a = next_level
        return merge_count

    set_count = len(parent)
    for group in range(len(starts) - 1):
        if set_count == 1:
            break
        if other_codes is None:
            first = np.uint32(codes[min(starts[group], len(codes) - 1)]) if len(codes) else np.uint32(0)
            for i in range(np.uint64(starts[group] + 1), np.uint64(starts[group + 1])):
                set_count -= merge_sets(first, np.uint32(codes[i]))
        else:
            for i in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
                set_count -= merge_sets(np.uint32(codes[i]), np.uint32(offset + other_codes[i]))
    set_count = 0
    for level in range(len(parent)):
        if parent[level] == level:
            parent[level] = set_count
            set_count += 1
        else:
            parent[level] = parent[parent[level]]


@kernel
def _eliminate_groups(
    begin: int,
    end: int,
    starts: Integers,
    columns: Codes,
    offsets: Codes,
    values: Floats | None,
    slopes: Floats | None,
    weights: Floats | None,
    inverse_norms: Floats,
    panel: Floats | None,
    sums: Floats | None,
    first_column: int,
    out: Floats | None,
) -> None:
    """For each group, regress Z - D @ panel on F, where `sums` holds F'WZ from `first_column` on.

    Then add D'W (D @ panel + F @ effects) to `out`, or overwrite `sums` with the effects if `out` is None. Any other
    argument of None represents zero. With one component D'WD is diagonal, and the caller adds that term.
    """
    component_count = 1 if slopes is None else len(inverse_norms)
    effects, should_prefetch = np.empty((component_count, LANES)), offsets[-1] > _MAX_CACHED_ROWS

    def get_entry(s: int, i: int) -> float:
        return 1.0 if values is None else values[s, i]

    def compute_fitted(constant: Floats, i: int) -> Floats:
        """Return F @ effects for cell i."""
        if slopes is not None:
            for p in range(1, component_count):
                constant = constant + slopes[p - 1, i] * load(effects, p)
        return constant

    def add_to_row(target: Floats, row: int, s: int, i: int, z: Floats) -> None:
        store(target, row, load(target, row) + get_entry(s, i) * (1.0 if weights is None else weights[i]) * z)

    if panel is not None and out is not None and values is None and slopes is None and len(columns) == 2:
        # Three effects without slopes are common, and unrolling the loops over components halves their time.
        first, second, first_offset, second_offset = columns[0], columns[1], offsets[0], offsets[1]
        for group in range(begin, end):
            start, stop, total = np.uint64(starts[group]), np.uint64(starts[group + 1]), make_zero_vector()
            for i in range(start, stop):
                z = load(panel, first_offset + first[i]) + load(panel, second_offset + second[i])
                total = total + (z if weights is None else weights[i] * z)
            mean = inverse_norms[0, group] * total
            for i in range(start, stop):
                z = load(panel, first_offset + first[i]) + load(panel, second_offset + second[i]) - mean
                add_to_row(out, first_offset + first[i], 0, i, z)
                add_to_row(out, second_offset + second[i], 1, i, z)
        return

    for group in range(begin, end):
        start, stop = np.uint64(starts[group]), np.uint64(starts[group + 1])
        for p in range(component_count):
            total = make_zero_vector() if sums is None else load_masked(sums, group * component_count + p, first_column)
            if panel is not None:
                for s in range(len(columns)):
                    offset = offsets[s]
                    for i in range(start, stop):
                        value = get_entry(s, i) * (1.0 if weights is None else weights[i])
                        if slopes is not None and p:
                            value *= slopes[p - 1, i]
                        total = total - value * load(panel, offset + columns[s, i])
                        if out is not None and should_prefetch:
                            prefetch(out, offset + columns[s, i])
            store(effects, p, inverse_norms[p, group] * total)
            if out is None and sums is not None:
                store_masked(sums, group * component_count + p, first_column, load(effects, p))
        if out is not None:
            constant = load(effects, 0)
            if panel is not None and len(columns) > 1:
                for i in range(start, stop):
                    z = compute_fitted(constant, i)
                    for s in range(len(columns)):
                        z = z + get_entry(s, i) * load(panel, offsets[s] + columns[s, i])
                    for s in range(len(columns)):
                        add_to_row(out, offsets[s] + columns[s, i], s, i, z)
            else:
                for s in range(len(columns)):
                    offset = offsets[s]
                    for i in range(start, stop):
                        add_to_row(out, offset + columns[s, i], s, i, compute_fitted(constant, i))
