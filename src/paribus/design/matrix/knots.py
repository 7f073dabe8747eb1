"""The knots of a spline, placed as by R's `ns` and `bs`."""

from functools import partial

import numpy as np

from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import DataError
from paribus.formula.functions import parse_spline
from paribus.formula.node import Node
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.order_statistics import BitHistogram, build_histogram, compute_quantiles


def choose_knots(node: Node, expression: Node, sample: Sample) -> tuple[float, ...]:
    """Return all knots in order. Those that `node` does not list are the sample's range and evenly spaced quantiles."""
    options = parse_spline(node)
    knots, boundary = options.knots, options.boundary_knots
    if boundary and len(knots) == options.knot_count:
        return boundary[0], *knots, boundary[1]

    def count_values(selection: BitHistogram | None) -> BitHistogram:
        visit = partial(_add_histogram, expression, boundary, sample.weighting, selection)
        return sample.reduce_blocks(visit)["histogram"]

    histogram = count_values(None)
    if (distinct_count := len(histogram.bins)) <= (0 if boundary else options.width):
        raise DataError(
            f"{node.text} has no observation between its boundary knots."
            if boundary
            else f"{node.text} needs at least {options.width + 1} distinct values, and has {distinct_count}.",
            "Widen boundary_knots=." if boundary else "Use fewer degrees of freedom, or factor().",
        )
    probabilities = np.linspace(0, 1, options.knot_count - len(knots) + 2)
    low, *quantiles, high = compute_quantiles(histogram, probabilities, count_values).tolist()
    low, high = boundary or (low, high)
    if outside := [knot for knot in knots if not low < knot < high]:
        raise DataError(
            f"{node.text} has the knot {outside[0]:.15g}, which is not inside the range of the sample, "
            f"{low:.15g} to {high:.15g}.",
            "Remove it, or widen the range with boundary_knots=.",
        )
    interior = knots or _move_off_boundary(node, quantiles, low, high)
    return low, *interior, high


def _move_off_boundary(node: Node, knots: list[float], low: float, high: float) -> list[float]:
    """Move the knots that equal a boundary knot an eighth of the way to the nearest other knot, as R does."""
    for bound, find_nearest in (low, min), (high, max):
        if bound in knots:
            if not (others := [knot for knot in knots if knot != bound]):
                raise DataError(
                    f"So many observations equal {bound:.15g} that every knot of {node.text} is on that boundary.",
                    "List the knots with knots=, in place of the degrees of freedom.",
                )
            knots = [bound + (find_nearest(others) - bound) / 8 if knot == bound else knot for knot in knots]
    return knots


def _add_histogram(
    expression: Node,
    boundary: tuple[float, ...],
    weighting: Weighting,
    selection: BitHistogram | None,
    rows: RowView,
    sums: Accumulator,
) -> None:
    x, counts = rows.evaluate_numeric(expression), weighting.get_counts(rows)
    if boundary:
        is_inside = (boundary[0] <= x) & (x <= boundary[1])
        x, counts = x[is_inside], None if counts is None else counts[is_inside]
    sums.add("histogram", build_histogram(x, counts, selection))
