"""Numeric variables. Means, scales, orthogonal polynomials and splines are estimated once and reused in prediction."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
lazy from scipy.interpolate import BSpline, PPoly

from paribus.arrays import Floats
from paribus.design.matrix.knots import choose_knots
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.design.sample.specification import get_base_expression, is_stateful
from paribus.errors import DataError
from paribus.formula.derivatives import compute_degree, differentiate
from paribus.formula.functions import BASIS_FUNCTIONS, bind_arguments, parse_spline
from paribus.formula.node import Node
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.piecewise import evaluate_piecewise


@dataclass(frozen=True, eq=False)
class NumericVariable:
    """A numeric variable: its `node` in the formula, and that `expression` with sample statistics substituted."""

    node: Node
    expression: Node

    @property
    def label(self) -> str:
        return self.node.label

    def get_names(self) -> list[str]:
        return [self.label]

    def build_columns(self, rows: RowView) -> Floats:
        return rows.evaluate_numeric(self.expression)[None]

    def differentiate(self, target: Node, rows: RowView) -> Floats:
        """Return the (width, n) derivatives of the columns with respect to the subexpression `target`."""
        return np.broadcast_to(differentiate(self.expression, target, rows.evaluate_numeric), (1, len(rows)))

    def compute_degree(self, target: Node) -> float:
        """Return the highest degree of the columns as polynomials in `target`, or infinity if they are not."""
        return compute_degree(self.expression, target)


@dataclass(frozen=True, eq=False)
class BasisExpansion(NumericVariable, ABC):
    """Several columns that are functions of one `expression`."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns."""

    @property
    @abstractmethod
    def polynomial_degree(self) -> float:
        """The highest degree of the columns as polynomials in `expression`, or infinity if they are not."""

    @abstractmethod
    def evaluate_columns(self, x: Floats) -> Floats:
        """Return the (width, n) columns where `expression` has the values `x`."""

    @abstractmethod
    def evaluate_slopes(self, x: Floats) -> Floats:
        """Return the (width, n) derivatives of the columns with respect to `x`."""

    def get_names(self) -> list[str]:
        return [f"{self.label}[{index + 1}]" for index in range(self.width)]

    def build_columns(self, rows: RowView) -> Floats:
        return self.evaluate_columns(rows.evaluate_numeric(self.expression))

    def differentiate(self, target: Node, rows: RowView) -> Floats:
        return self.evaluate_slopes(rows.evaluate_numeric(self.expression)) * super().differentiate(target, rows)

    def compute_degree(self, target: Node) -> float:
        inner_degree = super().compute_degree(target)
        return inner_degree and inner_degree * self.polynomial_degree


@dataclass(frozen=True, eq=False)
class Polynomial(BasisExpansion):
    """Orthonormal polynomials, defined by a three-term recurrence from ``p[0] = 1 / norms[0]``.

    ``norms[d + 1] * p[d + 1] = (x - centers[d]) * p[d] - norms[d] * p[d - 1]``
    """

    centers: tuple[float, ...]
    norms: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.norms) - 1

    @property
    def polynomial_degree(self) -> float:
        return self.width

    def evaluate_columns(self, x: Floats) -> Floats:
        return self.evaluate_basis(x)[1:]

    def evaluate_basis(self, x: Floats) -> Floats:
        norms = self.norms
        basis = np.full((len(norms), len(x)), 1 / norms[0])
        for d, center in enumerate(self.centers[: len(norms) - 1]):
            basis[d + 1] = ((x - center) * basis[d] - (norms[d] * basis[d - 1] if d else 0)) / norms[d + 1]
        return basis

    def evaluate_slopes(self, x: Floats) -> Floats:
        basis, norms = self.evaluate_basis(x), self.norms
        slopes = np.zeros_like(basis)
        for d, center in enumerate(self.centers[:-1]):
            slopes[d + 1] = (basis[d] + (x - center) * slopes[d] - norms[d] * slopes[max(d - 1, 0)]) / norms[d + 1]
        return slopes[1:]


@dataclass(frozen=True, eq=False)
class Spline(BasisExpansion):
    """A B-spline basis without its first function, so that every column is zero at the lower boundary knot.

    Attributes
    ----------
    knots : tuple of float
        In increasing order. The first and last are the boundary knots.
    is_natural : bool
        Whether the basis is constrained to be linear beyond the boundary knots. Otherwise the end pieces continue.
    """

    knots: tuple[float, ...]
    degree: int
    is_natural: bool

    @property
    def width(self) -> int:
        return len(self.knots) - 2 + (1 if self.is_natural else self.degree)

    @property
    def polynomial_degree(self) -> float:
        return self.width if len(self.knots) == 2 else math.inf

    @cached_property
    def _curves(self) -> PPoly:
        """The columns as Taylor polynomials at each knot, with one more piece beyond each boundary knot."""
        knots = np.pad(self.knots, self.degree, "edge")
        coefficients = np.eye(len(knots) - self.degree - 1)[:, 1:]
        if self.is_natural:
            curvatures = BSpline(knots, coefficients, self.degree)(knots[[0, -1]], 2)
            # Adding zero turns -0.0 into 0.0, whose sign would change the Householder reflections.
            coefficients = coefficients @ np.linalg.qr(curvatures.T + 0.0, "complete").Q[:, 2:]
        basis, breaks = BSpline(knots, coefficients, self.degree), np.pad(np.unique(self.knots), 1, "edge")
        taylor = np.array([basis(breaks[:-1], power) / math.factorial(power) for power in range(self.degree, -1, -1)])
        if self.is_natural:
            taylor[:-2, [0, -1]] = 0
        return PPoly(taylor, breaks)

    def evaluate_columns(self, x: Floats) -> Floats:
        return evaluate_piecewise(self._curves, x)

    def compute_centers(self) -> Floats:
        """Return the columns at the median knot. Uncentered, they are nearly collinear with the constant."""
        return self.evaluate_columns(np.median(self.knots)[None])[:, 0]

    def evaluate_slopes(self, x: Floats) -> Floats:
        slopes = evaluate_piecewise(derivative := self._curves.derivative(), x)
        # At a kink, the derivative is the mean of the one-sided ones, as for abs().
        if kinks := [knot for knot, count in Counter(self.knots[1:-1]).items() if count >= self.degree]:
            indices = np.flatnonzero(np.isin(x, kinks))
            slopes[:, indices] += evaluate_piecewise(derivative, np.nextafter(x[indices], -np.inf))
            slopes[:, indices] /= 2
        return slopes


def build_numeric_variables(variables: Sequence[Node], sample: Sample) -> list[NumericVariable]:
    expressions = list(map(get_base_expression, variables))
    if any(map(is_stateful, expressions)):
        rewritten = [node.rewrite(partial(_rewrite_as_means, sample.n)) for node in expressions]
        expressions = _substitute_means(rewritten, sample)
    return [
        _fit_basis(node, expression, sample) if node.is_call(*BASIS_FUNCTIONS) else NumericVariable(node, expression)
        for node, expression in zip(variables, expressions)
    ]


def _fit_basis(node: Node, expression: Node, sample: Sample) -> BasisExpansion:
    if node.is_call("poly"):
        return _fit_polynomial(node, expression, sample)
    knots = choose_knots(node, expression, sample)
    return Spline(node, expression, knots, parse_spline(node).degree, node.is_call("ns"))


def _rewrite_as_means(n: int, node: Node) -> Node:
    if not node.is_call("center", "scale", "sd"):
        return node

    def combine(a: Node, operator: str, b: Node | float) -> Node:
        return Node("chain", (operator,), (a, b if isinstance(b, Node) else Node("number", b)), None, node.source_span)

    x = bind_arguments(node)["x"]
    mean = Node("call", "mean", (x,), None, node.source_span)
    centered = combine(x, "-", mean)
    variance = combine(
        Node("call", "mean", (combine(centered, "^", 2),), None, node.source_span), "*", n / max(n - 1, 1)
    )
    deviation = combine(variance, "^", 0.5)
    if node.value == "scale":  # A standard deviation at the level of rounding error counts as zero.
        deviation = combine(deviation, "*", combine(deviation, ">", combine(Node("call", "abs", (mean,)), "*", 1e-13)))
        return combine(centered, "/", deviation)
    return centered if node.value == "center" else deviation


def _substitute_means(nodes: list[Node], sample: Sample) -> list[Node]:
    """Replace each `mean()` by its value, innermost first. A final pass checks that the results are finite."""
    stateful_indices = [i for i, node in enumerate(nodes) if is_stateful(node)]
    while True:
        means = (subtree for node in nodes for subtree in node.walk() if subtree.is_call("mean"))
        innermost = {mean: x for mean in means if not is_stateful(x := bind_arguments(mean)["x"])}
        summands = innermost or {nodes[i]: nodes[i] for i in stateful_indices}
        sums = sample.reduce_blocks(partial(_add_sums, summands, sample.weighting))
        if non_finite := next((node for node in summands if not np.isfinite(sums[node])), None):
            raise DataError(
                f"{non_finite.text} is not finite on every row of the sample: it divides by a standard deviation "
                "of zero, or takes the log or root of a centered value.",
                "Change the term.",
            )
        if not innermost:
            return nodes
        constants = {
            mean: Node("number", float(sums[mean] / sample.n), source_span=mean.source_span) for mean in innermost
        }
        nodes = [node.rewrite(lambda subtree: constants.get(subtree, subtree)) for node in nodes]  # noqa: B023


def _add_sums(summands: dict[Node, Node], weighting: Weighting, rows: RowView, sums: Accumulator) -> None:
    counts = weighting.get_counts(rows)
    for name, node in summands.items():
        sums.add(name, rows.evaluate_numeric(node).sum() if counts is None else rows.evaluate_numeric(node) @ counts)


def _fit_polynomial(node: Node, expression: Node, sample: Sample) -> Polynomial:
    """Run the Stieltjes procedure. Each pass computes one polynomial's norm and the center of the next."""
    centers: list[float] = []
    norms: list[float] = []
    for degree in range(int(bind_arguments(node)["degree"].value) + 1):
        polynomial = Polynomial(node, expression, tuple(centers), (*norms, 1.0))
        sums = sample.reduce_blocks(partial(_add_moments, polynomial, sample.weighting), degree + 2)
        squared_norm, moment = sums["moments"]
        if degree and np.sqrt(squared_norm) <= 1e-11 * abs(centers[0]) + (1e-9 * norms[1] if degree > 1 else 0):
            raise DataError(
                f"{node.text} needs more distinct values than its degree, and has {degree}.", "Lower the degree."
            )
        norms.append(float(np.sqrt(squared_norm)))
        centers.append(float(moment / squared_norm) + (centers[0] if centers else 0))
    return Polynomial(node, expression, tuple(centers), tuple(norms))


def _add_moments(polynomial: Polynomial, weighting: Weighting, rows: RowView, sums: Accumulator) -> None:
    x, counts = rows.evaluate_numeric(polynomial.expression), weighting.get_counts(rows)
    squares = polynomial.evaluate_basis(x)[-1] ** 2 * (1 if counts is None else counts)
    sums.add("moments", np.array([squares.sum(), squares @ (x - (polynomial.centers[0] if polynomial.centers else 0))]))
