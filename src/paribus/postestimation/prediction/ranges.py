"""The range of each numeric input in a sample, outside which a prediction is an extrapolation."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from paribus.arrays import Floats, Mask
from paribus.design.sample.evaluation import as_numbers, is_text
from paribus.design.sample.row_filter import iter_input_columns
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.formula.node import make_column_node
from paribus.numerics.accumulator import Accumulator
from paribus.postestimation.prediction.design import PredictionDesign

# The minimum and maximum of each column or lag, by its name in a chunk. Dates are days since 1970.
type InputRanges = Mapping[str, tuple[float, float]]


def compute_input_ranges(sample: Sample, prediction_design: PredictionDesign) -> InputRanges:
    """Make one pass. A column that only names levels has no range, since a new level is unknown whatever its value."""
    design = prediction_design.design
    keys = {node for grouping in prediction_design.groupings for node in grouping.key if node.kind == "name"}
    numeric = {getattr(design.variables[node], "expression", None) for term in design.terms for node in term.term}
    numeric.update(slope for projection in design.projections for slope in projection.slopes)
    nodes = (node for node in prediction_design.inputs if node in numeric or node not in keys)
    names = list(dict.fromkeys(name for node in nodes for name, _ in iter_input_columns(node)))
    sums = sample.reduce_blocks(partial(_add_extremes, names))
    return {name: (min(extremes), max(extremes)) for name in names if (extremes := sums.get(("extremes", name)))}


def _read_numbers(rows: RowView, name: str) -> Floats | None:
    values = rows.get_column(name)
    return None if is_text(values) else as_numbers(make_column_node(name), values)


def _add_extremes(names: list[str], rows: RowView, sums: Accumulator) -> None:
    for name in names:
        if (values := _read_numbers(rows, name)) is None:
            continue
        if not np.isfinite(extremes := [values.min(), values.max()]).all():  # A formula can use a missing value.
            finite = values[np.isfinite(values)]
            extremes = [finite.min(), finite.max()] if len(finite) else []
        sums.add(("extremes", name), list(map(float, extremes)))


def find_extrapolated(ranges: InputRanges, rows: RowView) -> Mask:
    is_outside = np.zeros(len(rows), bool)
    for name, (minimum, maximum) in ranges.items():
        if (values := _read_numbers(rows, name)) is not None:
            is_outside |= (values < minimum) | (values > maximum)
    return is_outside
