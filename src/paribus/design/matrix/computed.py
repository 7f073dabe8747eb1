"""A design whose columns are computed by a function of the rows, and not declared by a formula."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from paribus.arrays import Floats
from paribus.design.matrix.design import Design
from paribus.design.matrix.terms import TermColumns
from paribus.design.sample.row_view import RowView
from paribus.numerics.matrix import BlockMatrix
from paribus.numerics.scatter_gather import subtract_by_level

# Returns a new (width, n) array for a block of rows. It must be picklable.
type ColumnFunction = Callable[[RowView], Floats]


@dataclass(frozen=True, eq=False)
class ComputedDesign(Design):
    """Its matrix is the result of `compute_columns`, less the fixed effect projections.

    `source_width` is the block width of the design that `compute_columns` evaluates.
    """

    compute_columns: ColumnFunction = field(kw_only=True)
    source_width: int = field(kw_only=True)

    @property
    def block_width(self) -> int:
        return self.width + self.source_width

    def build_matrix(
        self,
        rows: RowView,
        *,
        raw: bool = False,
        only: Sequence[TermColumns] | None = None,
        response: Floats | None = None,
    ) -> BlockMatrix:
        dense = self.compute_columns(rows)
        for codes, multipliers, table in self.iter_projections(rows):
            subtract_by_level(dense, codes, table, multipliers)
        return BlockMatrix(dense)


def build_computed_design(
    source: Design, compute_columns: ColumnFunction, width: int, *, with_effects: bool = False
) -> ComputedDesign:
    """Return a design with the weights of `source` and, if `with_effects`, an empty projection for each effect."""
    projections = source.projections if with_effects else ()
    attributes: dict[str, Any] = {attribute.name: getattr(source, attribute.name) for attribute in fields(Design)} | {
        "names": ("",) * width,
        "sparse_width": 0,
        "projections": tuple(replace(effect, tables=(None,) * len(effect.tables)) for effect in projections),
    }
    return ComputedDesign(**attributes, compute_columns=compute_columns, source_width=source.block_width)
