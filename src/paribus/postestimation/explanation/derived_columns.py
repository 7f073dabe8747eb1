"""Detect stored columns that cannot vary independently: powers, products, and sets of mutually exclusive dummies.

Each is rewritten as an expression of the predictor behind it, so that a comparison changes all of its columns together.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design
from paribus.design.matrix.terms import TermColumns
from paribus.design.matrix.transforms import NumericVariable
from paribus.design.sample.row_view import RowView
from paribus.formatting.lists import format_list
from paribus.formula.node import Node
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.postestimation.marginal_effects.inputs import InputVariable, InputVariables, Value, find_inputs
from paribus.postestimation.marginal_effects.observations import reduce_input_rows

_PROJECTION_COUNT = 3
_DIRECTION_TOLERANCE = 1e-3
# The root mean square error of a product, relative to the column. It allows for single precision and for rounding.
_PRODUCT_TOLERANCE = 1e-5
_MAX_CANDIDATES_PER_COLUMN = 4


@dataclass(frozen=True, eq=False)
class DummySet(InputVariable):
    """Mutually exclusive 0/1 columns as one predictor, whose value is the 1-based index of the column that is 1.

    Attributes
    ----------
    reference : int
        The value that the others are compared with. It is 0 if some observations have no column equal to 1.
    """

    members: tuple[InputVariable, ...] = ()
    reference: int = 0

    @cached_property
    def levels(self) -> tuple[Value, ...]:
        labels = ["", *(member.label for member in self.members)]
        codes = dict.fromkeys((self.reference, *range(1, len(labels))))
        return tuple(Value(labels[code], np.array([code], float)) for code in codes)

    def list_comparisons(self) -> list[tuple[str, Value, Value]]:
        return [(level.label, self.levels[0], level) for level in self.levels[1:]]


@dataclass(frozen=True)
class Product:
    """The relation ``column = multiplier * first * second``, between variables of the formula."""

    column: Node
    first: Node
    second: Node
    multiplier: float


@dataclass(frozen=True)
class ResolvedModel:
    """A solution whose design expresses `products` and dummy sets through the predictors in `inputs`."""

    solution: LeastSquaresSolution
    inputs: InputVariables
    products: tuple[Product, ...]


def resolve_derived_columns(solution: LeastSquaresSolution, *, merge_dummies: bool = True) -> ResolvedModel:
    """Find the predictors behind the terms. Relations are detected from the values on every row, not from names."""
    design = solution.design
    variables = {node: design.variables[node] for term in design.terms for node in term.term}
    expressions = {node: v.expression for node, v in variables.items() if type(v) is NumericVariable}
    if len(expressions) < 2:
        return ResolvedModel(solution, find_inputs(solution, compounds=True), ())
    nodes = list(expressions)
    visit = partial(_add_moments, list(expressions.values()))
    moments = reduce_input_rows(solution, visit, (_PROJECTION_COUNT + 1) * len(nodes) ** 2)
    products = _verify_products(solution, expressions, list(_iter_candidates(nodes, moments)))
    substitutions: dict[Node, Node] = {}
    for product in products:
        operands = (
            expressions[node].rewrite(lambda n: substitutions.get(n, n)) for node in (product.first, product.second)
        )
        substitutions[product.column] = Node("chain", ("*", "*"), (Node("number", product.multiplier), *operands))
    resolved = _replace_design(solution, _substitute_columns(design, substitutions)) if products else solution
    inputs = find_inputs(resolved, compounds=True)
    for dummy_set in _iter_dummy_sets(inputs, nodes, moments, solution.omitted) if merge_dummies else ():
        inputs = _merge_dummies(inputs, dummy_set)
    return ResolvedModel(_replace_design(solution, inputs.design), inputs, products)


def _replace_design(solution: LeastSquaresSolution, design: Design) -> LeastSquaresSolution:
    return replace(solution, operator=replace(solution.operator, design=design))


def _add_moments(expressions: Sequence[Node], rows: RowView, _: Floats | None, sums: Accumulator) -> None:
    """Add the cross-products, and random projections of each column and of each product of two."""
    columns = np.array([rows.evaluate_numeric(expression) for expression in expressions], float)
    projections = np.random.default_rng(0).standard_normal((_PROJECTION_COUNT, len(rows)))
    sums.add("row_count", len(rows))
    sums.add("gram", columns @ columns.T)
    sums.add("columns", columns @ projections.T)
    sums.add("products", np.stack([(columns * projection) @ columns.T for projection in projections], axis=-1))


def _iter_candidates(nodes: Sequence[Node], moments: Accumulator) -> Iterator[Product]:
    """Yield the products whose projections are parallel to those of a stored column, squares first."""
    first, second = np.triu_indices(len(nodes))
    products, columns = moments["products"][first, second], moments["columns"]
    with np.errstate(all="ignore"):
        product_directions, column_directions = (
            vectors / np.copysign(np.linalg.norm(vectors, axis=1), vectors[:, 0])[:, None]
            for vectors in (products, columns)
        )
    order = np.argsort(product_directions[:, 0])
    keys = product_directions[order, 0]
    for i, (node, direction) in enumerate(zip(nodes, column_directions)):
        if node.kind != "name" or not np.isfinite(direction).all():
            continue
        start, stop = np.searchsorted(keys, direction[0] + np.array([-1, 1]) * _DIRECTION_TOLERANCE)
        pairs = order[start:stop]
        pairs = pairs[(first[pairs] != i) & (second[pairs] != i)]
        distances = np.linalg.norm(product_directions[pairs] - direction, axis=1)
        closest = [
            pairs[j] for j in np.argsort(distances)[:_MAX_CANDIDATES_PER_COLUMN] if distances[j] < _DIRECTION_TOLERANCE
        ]
        for pair in sorted(closest):
            multiplier = float(columns[i] @ products[pair] / (products[pair] @ products[pair]))
            yield Product(node, nodes[first[pair]], nodes[second[pair]], float(f"{multiplier:.6g}"))


def _verify_products(
    solution: LeastSquaresSolution, expressions: Mapping[Node, Node], candidates: Sequence[Product]
) -> tuple[Product, ...]:
    """Return the candidates that hold on the whole sample and form no cycle, each after those that it reads."""
    if not candidates:
        return ()
    sums = reduce_input_rows(solution, partial(_add_product_errors, expressions, candidates))
    verified = [product for i, product in enumerate(candidates) if sums[i][0] <= _PRODUCT_TOLERANCE**2 * sums[i][1]]
    verified.sort(key=lambda product: product.first != product.second)
    accepted: dict[Node, Product] = {}

    def list_sources(node: Node) -> list[Node]:
        """Return the columns that `node` reads, directly or through accepted products, in dependency order."""
        sources = []
        for column in (child for child in node.walk() if child.kind == "name"):
            if product := accepted.get(column):
                sources += list_sources(product.first) + list_sources(product.second)
            sources.append(column)
        return list(dict.fromkeys(sources))

    for product in verified:
        if product.column not in list_sources(product.first) + list_sources(product.second):
            accepted.setdefault(product.column, product)
    ordered = dict.fromkeys(source for column in accepted for source in list_sources(column))
    return tuple(accepted[column] for column in ordered if column in accepted)


def _add_product_errors(
    expressions: Mapping[Node, Node], candidates: Sequence[Product], rows: RowView, _: Floats | None, sums: Accumulator
) -> None:
    for i, product in enumerate(candidates):
        column, first, second = (
            np.asarray(rows.evaluate_numeric(expressions[node]), float)
            for node in (product.column, product.first, product.second)
        )
        errors = column - product.multiplier * first * second
        sums.add(i, np.array([errors @ errors, column @ column]))


def _substitute_columns(design: Design, substitutions: Mapping[Node, Node]) -> Design:
    """Return the design with each column in `substitutions` replaced by its expression in the numeric terms."""

    def substitute_node(node: Node) -> Node:
        return node.rewrite(lambda child: substitutions.get(child, child))

    variables = dict(design.variables)
    for node in {node for term in design.terms for node in term.term}:
        if isinstance(variable := variables[node], NumericVariable):
            expression = substitute_node(variable.expression)
            variables[node] = replace(variable, expression=expression)

    def substitute_term(term: TermColumns) -> TermColumns:
        components = (
            replace(component, expression=substitute_node(component.expression))
            if isinstance(component, NumericVariable)
            else component
            for component in term.components
        )
        return replace(term, components=tuple(components))

    exogenous, endogenous = (tuple(map(substitute_term, terms)) for terms in (design.exogenous, design.endogenous))
    return replace(design, variables=variables, exogenous=exogenous, endogenous=endogenous)


def _iter_dummy_sets(
    inputs: InputVariables, nodes: Sequence[Node], moments: Accumulator, omitted: Mapping[str, str]
) -> Iterator[DummySet]:
    """Group the 0/1 columns, in formula order, into sets in which no two are 1 on the same row."""
    indices, gram = {node: i for i, node in enumerate(nodes)}, moments["gram"]
    groups: list[dict[int, InputVariable]] = []
    for predictor in inputs.all:
        is_dummy = predictor.node.kind == "name" and predictor.summary and predictor.summary.is_binary
        if is_dummy and predictor.node in indices and not inputs.is_absorbed(predictor):
            i = indices[predictor.node]
            if (group := next((group for group in reversed(groups) if not gram[i, list(group)].any()), None)) is None:
                groups.append(group := {})
            group[i] = predictor
    for group in (group for group in groups if len(group) > 1):
        members, reference = tuple(group.values()), 0
        if gram.diagonal()[list(group)].sum() == moments["row_count"]:
            reference = next((code for code, member in enumerate(members, 1) if member.label in omitted), 1)
        addends = (Node("chain", ("*",), (Node("number", float(code)), m.node)) for code, m in enumerate(members, 1))
        node = Node("chain", ("+",) * (len(members) - 1), tuple(addends))
        yield DummySet(node, format_list([member.label for member in members]), None, None, members, reference)


def _merge_dummies(inputs: InputVariables, dummy_set: DummySet) -> InputVariables:
    def merge_predictors(predictors: Sequence[InputVariable]) -> tuple[InputVariable, ...]:
        return tuple(dict.fromkeys(dummy_set if other in dummy_set.members else other for other in predictors))

    substitutions = {
        member.node: Node("chain", ("==",), (dummy_set.node, Node("number", float(code))))
        for code, member in enumerate(dummy_set.members, 1)
    }
    return replace(
        inputs,
        design=_substitute_columns(inputs.design, substitutions),
        all=merge_predictors(inputs.all),
        dependencies={node: merge_predictors(predictors) for node, predictors in inputs.dependencies.items()},
    )
