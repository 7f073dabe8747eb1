"""The average row of the design matrix, or its derivative, with some predictors fixed.

A term is a product of components. Those that the settings fix factor out of the average, so only the rest need a pass,
which every level of a factor shares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from paribus.arrays import Floats, Mask
from paribus.data.sources.columns import Values
from paribus.data.sources.table import Chunk
from paribus.design.matrix.terms import FactorCoding, TermColumns, TermComponent
from paribus.design.matrix.transforms import NumericVariable
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_view import RowView
from paribus.formula.derivatives import contains
from paribus.formula.functions import LAG_FUNCTIONS
from paribus.formula.node import Node
from paribus.inference.estimability import find_linear_dependencies
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.matrix import BlockMatrix
from paribus.postestimation.marginal_effects.inputs import InputVariable, InputVariables, Value, is_column
from paribus.postestimation.marginal_effects.observations import reduce_input_rows

Settings = tuple[tuple[Node, Value], ...]


@dataclass(frozen=True, eq=False)
class Scenario:
    """The terms that involve `focus`, on the sample's rows with some predictors fixed.

    Attributes
    ----------
    inputs : mapping
        The values of the fixed predictors.
    columns : mapping
        Values that apply to every expression of a column, whichever predictor that belongs to.
    slope : bool
        Whether to differentiate with respect to `focus`.
    terms : sequence of TermColumns
        The terms to average if there is no `focus`.
    """

    focus: InputVariable | None
    inputs: Mapping[InputVariable, Value] = field(default_factory=dict)
    columns: Mapping[Node, Value] = field(default_factory=dict)
    slope: bool = False
    terms: Sequence[TermColumns] = ()


@dataclass(frozen=True)
class _FixedComponent:
    """One component of a term under its settings, or its derivative with respect to `derivative_node`."""

    component: TermComponent
    settings: Settings
    derivative_node: Node | None

    @property
    def is_constant(self) -> bool:
        return _is_set(_get_expression(self.component), dict(self.settings))

    @property
    def width(self) -> int:
        return self.component.width if isinstance(self.component, FactorCoding) else len(self.component.get_names())

    def build_columns(self, rows: RowView) -> np.ndarray:
        rows = CounterfactualRows(rows, self.settings) if self.settings else rows
        if self.derivative_node is None or isinstance(self.component, FactorCoding):
            return self.component.build_columns(rows)
        slopes = self.component.differentiate(self.derivative_node, rows)
        # A formula for a derivative can have a value where the function has none, as 1/x has for log(-1).
        return slopes + 0 * self.component.build_columns(rows) if self.settings else slopes


class CounterfactualRows(RowView):
    """Rows on which some expressions take given values."""

    def __init__(self, rows: RowView, settings: Settings) -> None:
        super().__init__(rows.chunk, rows.positions)
        self._settings = dict(settings)
        self._columns = {node.key: value.column for node, value in settings}

    def get_column(self, name: str) -> Values:
        if (value := self._columns.get(name)) is None:
            return super().get_column(name)
        return value.repeat(len(self)) if isinstance(value, np.ndarray) else value.new_from_index(0, len(self))

    def evaluate(self, node: Node) -> Values:
        return self.get_column(node.key) if node in self._settings else super().evaluate(self._substitute(node))

    def fill(self, out: Floats, node: Node, center: float) -> None:
        np.subtract(self.evaluate_numeric(node), center, out=out)

    def replace_unknown_codes(self, groupings: Sequence[Grouping]) -> Mask:
        """Return a mask of the rows whose level is not in one of `groupings`, and give those rows its first level."""
        is_unknown = np.zeros(len(self), bool)
        for grouping in groupings:
            is_unknown |= self.find_codes(grouping) < 0
            self.impute_codes(grouping, 0)
        return is_unknown

    def _substitute(self, node: Node) -> Node:
        if node in self._settings:
            return Node("name", node.key, source_span=node.source_span)
        if node.is_call(*LAG_FUNCTIONS):
            return node
        options = {name: self._substitute(child) for name, child in node.options.items()}
        return Node(node.kind, node.value, tuple(map(self._substitute, node.args)), options, node.source_span)


def _get_expression(component: TermComponent) -> Node:
    return component.factor.grouping.key[0] if isinstance(component, FactorCoding) else component.expression


def _get_coding(component: TermComponent) -> object:
    """Return a key that is equal for components with the same columns."""
    return (component.factor, component.is_full) if isinstance(component, FactorCoding) else component


def _is_set(node: Node, settings: Mapping[Node, Value]) -> bool:
    return node in settings or (not is_column(node) and all(_is_set(child, settings) for child in node.children))


def evaluate_component(component: TermComponent, settings: Mapping[Node, Value]) -> Floats:
    """Return the (width,) columns of a component whose inputs are all fixed by `settings`."""
    return _FixedComponent(component, tuple(settings.items()), None).build_columns(RowView(Chunk({}, 1)))[:, 0]


def compute_average_rows(
    solution: LeastSquaresSolution,
    inputs: InputVariables,
    scenarios: Sequence[Scenario],
    grouping: Grouping | None = None,
    *,
    observed_means: Floats | None = None,
) -> Floats:
    """Return the (scenarios, groups, width) weighted means of the design's columns, in at most one pass.

    `observed_means` (groups, width) are those with nothing set, or NaN if unknown. They can save the pass.
    """
    products = [
        (i, term, factors)
        for i, scenario in enumerate(scenarios)
        for term in (inputs.get_terms(scenario.focus) if scenario.focus else scenario.terms)
        for factors in _expand_term(inputs, term, scenario)
    ]
    varying = [tuple(factor for factor in factors if not factor.is_constant) for _, _, factors in products]
    group_count = grouping.level_count if grouping else 1
    means: dict[tuple[_FixedComponent, ...], Floats] = {(): np.ones((group_count, 1))}
    if observed_means is not None:
        known = {
            tuple(map(_get_coding, term.components)): observed_means[:, term.column_indices]
            for term in inputs.design.terms
        }
        for factors in dict.fromkeys(varying):
            mean = known.get(tuple(_get_coding(factor.component) for factor in factors))
            is_observed = not any(factor.settings or factor.derivative_node for factor in factors)
            if is_observed and mean is not None and not np.isnan(mean).any():
                means[factors] = mean
    if distinct_products := [factors for factors in dict.fromkeys(varying) if factors not in means]:
        visit = partial(_add_products, distinct_products, grouping)
        sums = reduce_input_rows(solution, visit, group_count * solution.design.width)
        means |= {factors: sums[i] / sums["weight"] for i, factors in enumerate(distinct_products)}
    averages, single_row = np.zeros((len(scenarios), group_count, solution.design.width)), RowView(Chunk({}, 1))
    for (i, term, factors), varying_factors in zip(products, varying):
        # Each component has an axis, and the first changes fastest.
        shape = [factor.width if factor in varying_factors else 1 for factor in reversed(factors)]
        values = means[varying_factors].reshape(group_count, *shape)
        for axis, factor in enumerate(factors):
            if factor not in varying_factors:
                values = values * factor.build_columns(single_row).reshape(-1, *[1] * axis)
        averages[i, :, term.start : term.start + term.width] += values.reshape(group_count, -1)
    return averages


def _expand_term(inputs: InputVariables, term: TermColumns, scenario: Scenario) -> list[tuple[_FixedComponent, ...]]:
    """Return the term's factors, or for a derivative those of each addend of the product rule."""
    factors = []
    for node, component in zip(term.term, term.components):
        expression, predictors = _get_expression(component), inputs.dependencies[node]
        settings = {column: value for column, value in scenario.columns.items() if contains(expression, column)}
        settings |= {other.node: scenario.inputs[other] for other in predictors if other in scenario.inputs}
        factors.append(_FixedComponent(component, tuple(settings.items()), None))
    if not (scenario.slope and scenario.focus):
        return [tuple(factors)]
    derivative_node = scenario.focus.node
    return [
        (*factors[:i], _FixedComponent(factor.component, factor.settings, derivative_node), *factors[i + 1 :])
        for i, factor in enumerate(factors)
        if scenario.focus in inputs.dependencies[term.term[i]] and not isinstance(factor.component, FactorCoding)
    ]


def _add_products(
    products: list[tuple[_FixedComponent, ...]],
    grouping: Grouping | None,
    rows: RowView,
    weights: Floats | None,
    sums: Accumulator,
) -> None:
    n = len(rows)

    def add(name: int | str, columns: np.ndarray) -> None:
        if grouping:
            matrix = BlockMatrix(np.ascontiguousarray(columns, float))
            sums.add_by_level(name, rows.get_codes(grouping), grouping.level_count, matrix, weights)
        else:
            sums.add(name, (columns.sum(axis=1) if weights is None else columns @ weights)[None])

    if grouping:
        add("weight", np.ones((1, n)))
    else:
        sums.add("weight", n if weights is None else weights.sum())
    for i, factors in enumerate(products):
        add(i, _multiply_factors(factors, rows))


def _multiply_factors(factors: tuple[_FixedComponent, ...], rows: RowView) -> np.ndarray:
    columns = factors[0].build_columns(rows)
    for factor in factors[1:]:
        columns = (factor.build_columns(rows)[:, None] * columns).reshape(-1, len(rows))
    return columns


@dataclass(frozen=True, eq=False)
class Derivative:
    """The derivatives of the design's columns and of its offset with respect to one predictor, row by row."""

    width: int
    addends: list[tuple[TermColumns, tuple[_FixedComponent, ...]]]
    offset: _FixedComponent | None

    def evaluate(self, rows: RowView) -> tuple[Floats, Floats | float]:
        columns = np.zeros((self.width, len(rows)))
        for term, factors in self.addends:
            columns[term.start : term.start + term.width] += _multiply_factors(factors, rows)
        return columns, self.offset.build_columns(rows)[0] if self.offset else 0.0


def build_derivative(inputs: InputVariables, predictor: InputVariable) -> Derivative:
    scenario, offset = Scenario(predictor, slope=True), inputs.design.formula.offset
    addends = [
        (term, factors) for term in inputs.get_terms(predictor) for factors in _expand_term(inputs, term, scenario)
    ]
    component = _FixedComponent(NumericVariable(offset, offset), (), predictor.node) if offset else None
    return Derivative(inputs.design.width, addends, component)


class Contrasts:
    """Estimates linear combinations of the design's columns, where they are estimable."""

    def __init__(self, solution: LeastSquaresSolution, inputs: InputVariables) -> None:
        self._solution, self._inputs = solution, inputs
        omitted, self._dependencies = find_linear_dependencies(solution)
        term_by_column = {index: term for term in solution.design.terms for index in term.column_indices}
        self._omitted_terms = [term_by_column.get(index) for index in omitted]
        omitted_indices = set(omitted)
        # Terms that add up to a constant, as female and male do in 0 + female + male, cannot change one at a time.
        self.has_implicit_constant = solution.constant_direction is not None and not solution.design.formula.intercept
        self._omitted_whole = {
            term for term in self._omitted_terms if term and omitted_indices.issuperset(term.column_indices)
        }

    def is_omitted(self, term: TermColumns) -> bool:
        return not term.width or term in self._omitted_whole

    def estimate(self, focus: InputVariable, rows: Floats) -> tuple[Floats, Floats]:
        """Return the estimates of (m, width) rows, NaN where not estimable, and their (m, k) orthonormal contrasts."""
        return self.estimate_terms(self._inputs.get_terms(focus), rows)

    def estimate_terms(self, focus_terms: Sequence[TermColumns], rows: Floats) -> tuple[Floats, Floats]:
        """As `estimate`, for rows that are zero outside `focus_terms`."""
        solution = self._solution
        finite = np.isfinite(rows).all(axis=1)
        rows = np.nan_to_num(rows, posinf=0, neginf=0)
        kept = rows[:, solution.column_indices]
        contrasts = kept @ solution.r_inverse
        # Another variable that was omitted whole, as male is beside female, is not held constant: it moves along.
        is_binding = [term in focus_terms or term not in self._omitted_whole for term in self._omitted_terms]
        binding, norms = self._dependencies[:, is_binding], np.linalg.norm(contrasts, axis=1)
        rounding_errors = np.outer(norms, solution.decomposition.rounding_error_bounds @ np.abs(binding))
        tolerances = 1e-7 * np.abs(rows) @ np.abs(binding) + 1e4 * rounding_errors
        is_estimable = (np.abs(rows @ binding) <= tolerances).all(axis=1)
        if self.has_implicit_constant:
            is_estimable &= np.abs(contrasts @ np.asarray(solution.constant_direction)) <= 1e-7 * norms
        return np.where(finite & is_estimable, kept @ solution.coef, np.nan), contrasts
