"""The dense border of S. A small effect, such as year, shares groups with nearly every other level."""

from functools import reduce

import numpy as np

from paribus.arrays import Codes, Floats, Integers
from paribus.numerics.fixed_effects.schur import SchurComplement
from paribus.runtime.jit import kernel
from paribus.runtime.simd import LANES, allocate_panel, load, store
from paribus.runtime.threads import map_parallel

_MAX_BORDER_LEVELS = 64
_TILE_GROUPS = 128


def split_border(schur: SchurComplement) -> tuple[Floats, SchurComplement]:
    """Return the (m, b) first columns of S, and the Schur complement of the components after them."""
    m = schur.size
    max_width = min(_MAX_BORDER_LEVELS, max(2**16, 2 * schur.cell_count) // m)
    count = int(np.count_nonzero(schur.offsets <= max_width)) - 1
    b = int(schur.offsets[count])
    if not b:
        return np.zeros((m, 0)), schur

    def accumulate_range(group_range: tuple[int, int]) -> Floats:
        _accumulate(*schur.get_kernel_arguments(group_range), count, panels := allocate_panel(m * -(-b // LANES)))
        return panels

    panels = reduce(np.ndarray.__iadd__, map_parallel(accumulate_range, schur.partition_groups(8 if b == m else 2)))
    border = np.ascontiguousarray(np.hstack(list(panels.reshape(-1, m, LANES)))[:, :b])
    indices = np.arange(b)
    border[:b] = np.where(indices[:, None] >= indices, border[:b], border[:b].T)
    border[indices, indices] += schur.squared_norms[:b]
    return border, schur.drop_components(count)


@kernel
def add_border(border: Floats, panel: Floats, out: Floats) -> None:
    """Add the contribution of `border` and its transpose to `out`, which holds the rest of S @ panel."""
    m, b = border.shape
    for row in range(m if b else 0):
        total, vector = load(out, row), (1.0 if row >= b else 0.0) * load(panel, row)
        for j in range(b):
            entry = border[np.uint64(row), np.uint64(j)]
            total = total + entry * load(panel, j)
            store(out, j, load(out, j) + entry * vector)
        store(out, row, total)


@kernel
def _accumulate(
    begin: int,
    end: int,
    starts: Integers,
    columns: Codes,
    offsets: Codes,
    values: Floats | None,
    slopes: Floats | None,
    weights: Floats | None,
    inverse_norms: Floats,
    border_count: int,
    panels: Floats,
) -> None:
    """Accumulate the lower triangle of the first `border_count` components' columns, except the diagonal of D'WD.

    `panels` holds one (m, LANES) panel for each LANES columns, stacked vertically.
    """
    m = offsets[-1]
    panel_count = len(panels) // m
    totals = np.empty((panel_count * _TILE_GROUPS, LANES))
    for tile in range(begin, end, _TILE_GROUPS):
        stop = min(tile + _TILE_GROUPS, end)
        first, last = np.uint64(starts[tile]), np.uint64(starts[stop])
        # Precomputing each cell's group avoids mispredicted branches at group boundaries.
        cell_groups = np.zeros(last - first, np.uint32)
        for group in range(tile + 1, stop):
            cell_groups[np.uint64(starts[group]) - first] = 1
        for i in range(1, len(cell_groups)):
            cell_groups[i] += cell_groups[i - 1]
        for s in range(1, len(columns)):
            for t in range(min(s, border_count)):
                for i in range(first, last):
                    value = 1.0 if weights is None else weights[i]
                    if values is not None:
                        value *= values[s, i] * values[t, i]
                    column = np.uint32(offsets[t] + columns[t, i])
                    panels[np.uint32(column // LANES * m + offsets[s] + columns[s, i]), column % LANES] += value
        for p in range(len(inverse_norms)):
            totals[:] = 0
            inverses = inverse_norms[p, tile:stop]
            # The first steps sum each group's border columns, and the others scatter the sums to a component's rows.
            for step in range(border_count + panel_count * len(columns)):
                panel_index, s = (-1, step) if step < border_count else divmod(step - border_count, len(columns))
                offset, rows = offsets[s], panel_index * m + offsets[s]
                for i in range(first, last):
                    value, cell_group = 1.0 if weights is None else weights[i], cell_groups[i - first]
                    if values is not None:
                        value *= values[s, i]
                    if slopes is not None and p:
                        value *= slopes[p - 1, i]
                    if panel_index < 0:
                        column = np.uint32(offset + columns[s, i])
                        totals[np.uint32(column // LANES * _TILE_GROUPS + cell_group), column % LANES] += value
                    else:
                        update = value * inverses[cell_group] * load(totals, panel_index * _TILE_GROUPS + cell_group)
                        store(panels, rows + columns[s, i], load(panels, rows + columns[s, i]) - update)
