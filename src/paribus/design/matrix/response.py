"""The response and weights of the weighted least squares problem that a pass solves."""

from dataclasses import dataclass
from typing import ClassVar

from paribus.arrays import Floats
from paribus.design.matrix.terms import TermColumns
from paribus.design.sample.cell_table import CellTable
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.formula.node import Node


@dataclass(frozen=True, eq=False, slots=True)
class WorkingResponse:
    """The outcome itself and the sample's weights, as in least squares.

    Passes over a design and its fixed-effect solver take their weights from here alone, so an estimator that
    reweights iteratively needs only a subclass.
    """

    # Whether the response approximates a nonlinear model, so that its spread says nothing of the outcome's.
    is_linearized: ClassVar[bool] = False

    weighting: Weighting

    def evaluate(self, rows: RowView) -> tuple[Floats | None, Floats | None]:
        """Return the (n,) response, or None for the outcome itself, and the weights, or None for ones."""
        return None, self.weighting.compute_weights(rows)

    def compute_cell_weights(self, cells: CellTable) -> Floats | None:
        """Return the (cells,) totals of those weights, or None for ones."""
        scale = self.weighting.scale
        return cells.weights if cells.weights is None or scale == 1 else cells.weights * scale


@dataclass(frozen=True, eq=False, slots=True)
class OffsetResponse(WorkingResponse):
    """The outcome less an offset."""

    outcome: TermColumns
    offset: Node

    def evaluate(self, rows: RowView) -> tuple[Floats, Floats | None]:
        return self.outcome.build_dense(rows)[0] - rows.evaluate_numeric(self.offset), self.weighting.compute_weights(
            rows
        )
