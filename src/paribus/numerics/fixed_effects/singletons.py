"""Find singletons: rows that are the only one in a level, including after other singletons are dropped."""

from collections.abc import Sequence

import numpy as np

from paribus.arrays import Codes, Floats, Integers, Mask
from paribus.numerics.factorization import Factorization
from paribus.runtime.jit import kernel


def find_non_singletons(effects: Sequence[Factorization], counts: Floats | None) -> Mask | None:
    """Return a mask of the cells to keep, or None to keep all. `counts` is the rows per cell, or None for one."""
    singletons = [effect.first_rows[effect.counts == 1] for effect in effects if effect.counts.min() == 1]
    initial = np.concatenate(singletons) if singletons else np.zeros(0, np.int32)
    if counts is not None:
        initial = initial[counts[initial] == 1]
    if not len(initial):
        return None
    keep = np.zeros(len(effects[0].codes), bool)
    keep[initial] = True
    dropped = np.flatnonzero(keep)
    np.logical_not(keep, out=keep)
    # Usually no new singleton arises, which can be checked from the dropped cells alone.
    remaining = [effect.counts.copy() for effect in effects]
    for remaining_counts, effect in zip(remaining, effects):
        np.subtract.at(remaining_counts, effect.codes[dropped], np.int32(1))
    if any(
        ((remaining_counts == 1) & (effect.counts > 1)).any() for remaining_counts, effect in zip(remaining, effects)
    ):
        offsets = np.cumsum([0, *(effect.level_count for effect in effects)])
        _drop_singletons(
            np.stack([effect.codes for effect in effects]), offsets, np.concatenate(remaining), counts, keep
        )
    return keep


@kernel
def _drop_singletons(codes: Codes, offsets: Integers, remaining: Codes, counts: Floats | None, keep: Mask) -> None:
    """Drop singletons iteratively. The XOR of a level's cell indices identifies its last remaining cell."""
    cell_xors = np.zeros(len(remaining), np.int32)
    for effect in range(len(codes)):
        for cell in range(len(keep)):
            if keep[cell]:
                cell_xors[offsets[effect] + codes[effect, cell]] ^= cell
    stack = np.empty(len(remaining), np.int64)
    depth = 0
    for level in range(len(remaining)):
        if remaining[level] == 1:
            stack[depth] = level
            depth += 1
    while depth:
        depth -= 1
        cell = cell_xors[stack[depth]]
        if remaining[stack[depth]] != 1 or (counts is not None and counts[cell] != 1):
            continue
        keep[cell] = False
        for effect in range(len(codes)):
            level = offsets[effect] + codes[effect, cell]
            cell_xors[level] ^= cell
            remaining[level] -= 1
            if remaining[level] == 1:
                stack[depth] = level
                depth += 1
