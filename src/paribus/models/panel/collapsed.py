"""A panel as a sample with one row for each group, on which the usual estimator and covariances run unchanged."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from paribus.arrays import EPSILON, Floats
from paribus.data.sources.columns import from_polars
from paribus.data.sources.table import Chunk
from paribus.design.matrix.design import Design
from paribus.design.matrix.response import WorkingResponse
from paribus.design.matrix.terms import TermColumns
from paribus.design.sample.levels import Grouping, factorize_values
from paribus.design.sample.passes import InMemoryRows
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import DataError
from paribus.formula.node import Node, make_column_node
from paribus.models.panel.means import Panel
from paribus.numerics.factorization import is_nested
from paribus.numerics.matrix import BlockMatrix

# Means that differ by less than this share of a column's typical size differ by rounding.
_RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True, slots=True, eq=False)
class GroupChunk(Chunk):
    """A chunk that also holds `means` (width, groups), those of the design's centered columns."""

    means: Floats


class MeansDesign(Design):
    """On the groups its matrix is their means. On any other rows it is the model's columns, as prediction needs."""

    def build_matrix(
        self,
        rows: RowView,
        *,
        raw: bool = False,
        only: Sequence[TermColumns] | None = None,
        response: Floats | None = None,
    ) -> BlockMatrix:
        if not isinstance(rows.chunk, GroupChunk):
            return super().build_matrix(rows, raw=raw, only=only)
        dense = _take_means(rows, rows.chunk.means)
        if raw:
            dense += self.centers[:, None]
        if only is not None:
            dense[self.get_column_indices([term for term in (*self.exogenous, self.outcome) if term not in only])] = 0
        return BlockMatrix(dense)

    def evaluate_outcome(self, rows: RowView) -> Floats:
        if not isinstance(rows.chunk, GroupChunk):
            return super().evaluate_outcome(rows)
        return _take_means(rows, rows.chunk.means[self.outcome.start]) + self.centers[self.outcome.start]


def _take_means(rows: RowView, means: Floats) -> Floats:
    indices = rows.positions
    return means[..., indices.start : indices.stop].copy() if isinstance(indices, range) else means.take(indices, -1)


@dataclass(frozen=True, eq=False)
class GroupSample(Sample):
    """Its rows are the groups, in the order of their codes. `panel.sample` has the rows behind them."""

    panel: Panel = field(kw_only=True)

    @property
    def input_sample(self) -> Sample:
        return self.panel.sample

    @property
    def groups(self) -> RowView:
        assert isinstance(self.row_source, InMemoryRows)
        return self.row_source.rows

    def attach_columns(self, variables: Iterable[Node], *, complete: bool = True) -> GroupSample:
        """Attach variables that are constant within each group, and refuse any other."""
        rows, key = self.groups, self.panel.grouping.key
        new_variables = tuple(dict.fromkeys(node for node in variables if (node,) not in rows.groupings))
        if not new_variables:
            return self
        self.panel.sample.check_unmodified()
        cells = self.panel.sample.attach_columns(new_variables).get_cell_table((*key, *new_variables))
        grouping, groups = cells.get_groups(key)
        # A cell table that took another pass may have by_group the groups in another order.
        first_rows = (
            groups.first_rows
            if grouping is self.panel.grouping
            else groups.first_rows[grouping.find(self.panel.grouping.get_level_values())]
        )
        columns, groupings = dict(rows.chunk.columns), dict(rows.groupings)
        for node in new_variables:
            variable_grouping, factorization = cells.get_groups((node,))
            if not is_nested(groups, factorization):
                raise DataError(
                    f"{node.label!r} varies within groups of {grouping.name!r}, and a between fit has one row for each "
                    "group.",
                    "Use a column that is constant within groups.",
                )
            values = variable_grouping.variable_levels[0].values.gather(factorization.codes[first_rows])
            levels, by_group = factorize_values(values)
            groupings[node,] = Grouping((node,), (levels,)), by_group
            if node.kind == "name":
                if node.value in columns:
                    raise DataError(f"{node.label!r} is also what this fit calls its weights.", "Rename the column.")
                columns[node.value] = from_polars(values)
        row_source = InMemoryRows(RowView(replace(rows.chunk, columns=columns), None, groupings), Counter())
        return replace(self, columns=tuple(columns), row_source=row_source)


def collapse_panel(panel: Panel, weights: Floats | None, label: str) -> tuple[GroupSample, MeansDesign]:
    """Return the sample and design of the group means. `label` is the summary's name for the (groups,) `weights`."""
    input_sample, size = panel.sample, panel.grouping.level_count
    columns = {} if weights is None else {label: weights}
    weight_sum, log_weight_sum = (
        (size, 0.0) if weights is None else (float(weights.sum()), float(np.log(weights).sum()))
    )
    weighting = Weighting(None if weights is None else make_column_node(label), None, size / weight_sum)
    chunk = GroupChunk(columns, size, _snap_constant_means(panel))
    sample = GroupSample(
        replace(input_sample.specification, weights=weighting.weights, counts=None),
        input_sample.source,
        input_sample.metadata,
        tuple(columns),
        InMemoryRows(RowView(chunk), Counter()),
        replace(
            input_sample.statistics,
            row_count=size,
            observation_count=size,
            weight_sum=weight_sum,
            log_weight_sum=log_weight_sum,
        ),
        {},
        weighting,
        input_sample.time_steps,
        None,
        panel=panel,
    )
    return sample, MeansDesign(**get_fields(panel.design, response=WorkingResponse(weighting)))


def get_fields(instance: Any, **changes: Any) -> dict[str, Any]:
    return {member.name: getattr(instance, member.name) for member in fields(instance)} | changes


def _snap_constant_means(panel: Panel) -> Floats:
    """A column with the same mean in every group, as time has in a balanced panel, must not seem to vary."""
    means, centers = panel.means.T.copy(), panel.design.centers
    tolerance = _RELATIVE_TOLERANCE * panel.column_norms / panel.sample.n**0.5 + 4 * EPSILON * np.abs(centers)
    is_constant = np.ptp(means, axis=1) <= tolerance
    means[is_constant] = np.where(np.abs(means[:, 0] + centers) <= tolerance, -centers, means[:, 0])[is_constant, None]
    return means
