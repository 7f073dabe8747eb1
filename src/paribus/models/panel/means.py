"""What both panel estimators start from: the sample, and each group's mean of every column of the design."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.data.sources.dispatch import open_source
from paribus.design.matrix.design import Design, FixedEffectProjection, build_design
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.design.sample.specification import resolve_keys
from paribus.errors import DataError, FormulaError
from paribus.formula.expansion import format_term
from paribus.messages import Argument, Call
from paribus.models.fitting import ModelCall, build_specification
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.fixed_effects.components import SlopeBasis
from paribus.runtime import limits


@dataclass(frozen=True, eq=False)
class Panel:
    """A sample in groups.

    Attributes
    ----------
    means : (groups, width)
        Weighted means of the design's centered columns.
    weights : (groups,)
        Each group's total weight, which without weights is its size.
    sizes : (groups,)
        Observations, with counts as repeated rows.
    column_norms : (width,)
        Of the centered columns, over the rows.
    """

    sample: Sample
    design: Design
    grouping: Grouping
    means: Floats
    weights: Floats
    sizes: Floats
    column_norms: Floats

    def subtract_from_design(self, table: Floats, design: Design | None = None) -> Design:
        """Return the design less a (groups, width) table."""
        projection = FixedEffectProjection(self.grouping.name, self.grouping, (), SlopeBasis(), (table,))
        return replace(design or self.design, projections=(projection,))

    @property
    def size_phrase(self) -> str:
        smallest, largest = int(self.sizes.min()), int(self.sizes.max())
        if smallest == largest:
            return f"{smallest:,} in each"
        return f"{smallest:,} to {largest:,} in each, {self.sizes.mean():,.1f} on average"


def build_panel_specification(formula: str, data: Any, group: str, **options: Any) -> ModelCall:
    """Resolve a call whose first key is `group`. `options` are those of `build_specification`."""
    source = open_source(data)
    groups = resolve_keys("group", group, source)
    if len(groups) != 1:
        raise FormulaError(
            t"{Argument('group')} takes one column, or one combination such as 'state:county'.",
            "For a second kind of effect, add its dummy variables to the formula, as in factor(year).",
        )
    call = build_specification(formula, source, groups=groups, **options)
    if call.specification.formula.endogenous:
        raise FormulaError("Between and random effects fits take no instruments.", t"Use {Call('regress')} for 2SLS.")
    if offset := call.specification.formula.offset:
        raise offset.make_error("Between and random effects fits take no offset.", "Subtract it, as in I(y - z) ~ x.")
    if call.specification.formula.effects:
        raise FormulaError(
            "Between and random effects fits use the differences between groups, so they absorb no effects.",
            t"Name the group with {Argument('group')} alone, and write other effects as terms, such as factor(year).",
        )
    return call


def get_group_argument(panel: Panel) -> str:
    """Return the panel's key as `group=` takes it."""
    key = panel.grouping.key
    return key[0].value if len(key) == 1 and key[0].kind == "name" else format_term(key)


def build_panel(sample: Sample) -> Panel:
    key = sample.specification.keys[0]
    cells = sample.get_cell_table(key)
    grouping, factorization = cells.get_groups(key)
    if grouping.level_count < 2:
        raise DataError(
            f"All {sample.n:,} observations share one value of {grouping.name!r}, so there is nothing to compare.",
            "Choose a column with several groups.",
        )
    design = build_design(sample, dense=True)
    if grouping.level_count * design.width > limits.MAX_GROUP_MEANS:
        raise DataError(
            f"{design.width:,} columns in {grouping.level_count:,} groups make more means than the limit of "
            f"{limits.MAX_GROUP_MEANS:,}.",
            "Use fewer terms.",
        )
    accumulator_size = sample.count_scattered_levels(factorization) * design.width
    sums = sample.reduce_blocks(partial(_add_group_sums, design, grouping), design.width, accumulator_size)
    means = sums["by_group"]
    weights = means[:, design.constant_index].copy()
    means /= weights[:, None]
    is_weighted = sample.specification.weights is not None
    sizes = np.bincount(factorization.codes, cells.counts).astype(float) if is_weighted else weights
    return Panel(sample, design, grouping, means, weights, sizes, np.sqrt(sums["squares"]))


def _add_group_sums(design: Design, grouping: Grouping, rows: RowView, sums: Accumulator) -> None:
    matrix, weights = design.build_weighted_matrix(rows)
    sums.add("squares", np.vecdot(matrix.dense, matrix.dense if weights is None else matrix.dense * weights))
    sums.add_by_level("by_group", rows.get_codes(grouping), grouping.level_count, matrix, weights)
