"""Separation: rows whose outcome is at a bound and can be predicted perfectly, so that no estimate is finite."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from paribus.arrays import Floats, Mask
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.formula.node import Node
from paribus.models.glm.families import Family
from paribus.models.glm.response import LinearPredictor
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.scatter_gather import add_by_level

SEPARATED = "separated"


def get_bound_signs(family: Family, y: Floats) -> np.ndarray:
    """Return -1 where the outcome is at its lower bound, 1 at its upper bound, and otherwise 0."""
    is_lower = (y == 0).view(np.int8)
    return (y == 1).view(np.int8) - is_lower if family.is_binary else -is_lower


@dataclass(frozen=True, eq=False, slots=True)
class SeparatingDirection:
    """A change of the linear predictor that moves some rows toward their bound and leaves all others in place.

    The likelihood rises without end along it. Calling it gives a mask of the rows that it moves by over `threshold`.
    """

    family: Family
    origin: LinearPredictor
    end: LinearPredictor
    threshold: float
    iteration_count: int

    def __call__(self, rows: RowView) -> Mask:
        signs = get_bound_signs(self.family, self.end.design.evaluate_outcome(rows))
        return signs * (self.end.evaluate(rows) - self.origin.evaluate(rows)) > self.threshold

    def list_terms(self, column_norms: Floats) -> list[str]:
        """Return the terms that change most along it, given the (width,) norms of their columns."""
        design, changes = self.end.design, np.abs(self.end.coef - self.origin.coef) * column_norms
        indices = design.get_column_indices(design.terms)
        return [design.names[j] for j in indices if changes[j] > 1e-3 * changes[indices].max()]


@dataclass(frozen=True, eq=False, slots=True)
class SeparatedLevels:
    """The absorbed levels whose outcomes are all at one bound. Calling it gives a mask of their rows."""

    masks: tuple[tuple[Grouping, Mask], ...]

    def __call__(self, rows: RowView) -> Mask:
        return np.logical_or.reduce([mask.take(rows.get_codes(grouping)) for grouping, mask in self.masks])


def find_separated_levels(sample: Sample, family: Family, outcome: Node) -> SeparatedLevels | None:
    """Find the commonest kind of separation in one pass. Newton's method would find it too, in many more."""
    effects = sample.specification.formula.effects
    if not effects:
        return None
    cells = sample.get_cell_table(sample.specification.effect_variables)
    groupings, factorizations = zip(*(cells.get_groups(effect.key) for effect in effects))
    size = 2 * sum(map(sample.count_scattered_levels, factorizations))
    sums = sample.reduce_blocks(partial(_count_off_bounds, family, outcome, groupings), 4, size)
    masks = [(grouping, ~sums[i].all(axis=1)) for i, grouping in enumerate(groupings)]
    separated = tuple((grouping, mask) for grouping, mask in masks if mask.any())
    return SeparatedLevels(separated) if separated else None


def _count_off_bounds(
    family: Family, outcome: Node, groupings: tuple[Grouping, ...], rows: RowView, sums: Accumulator
) -> None:
    y = rows.evaluate_numeric(outcome)
    distances = np.array([y, 1 - y] if family.is_binary else [y])
    for i, grouping in enumerate(groupings):
        table, codes, _ = sums.get_level_table(i, rows.get_codes(grouping), grouping.level_count, len(distances))
        add_by_level(table, codes, distances, None)
