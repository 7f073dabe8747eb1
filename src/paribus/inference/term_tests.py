"""The hypothesis that each type of ANOVA tests for each term, as orthonormal contrasts on one fit."""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.design.matrix.design import Design
from paribus.design.matrix.factors import Factor
from paribus.design.matrix.terms import FactorCoding, TermColumns, TermComponent, count_columns
from paribus.design.matrix.transforms import NumericVariable
from paribus.design.sample.row_view import RowView
from paribus.formula.node import Node
from paribus.inference.estimability import (
    compute_orthogonal_complement,
    find_linear_dependencies,
    find_testable_contrasts,
    make_unit_rows,
)
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator

# A term, the contrasts for its sum of squares, and those for its test.
TermTest = tuple[TermColumns, Floats, Floats]


def iter_sequential_tests(result: FitResult) -> Iterator[TermTest]:
    """Test each term after those before it (type 1). The orthonormal coordinates are already in that order."""
    solution = result.solution
    design, estimated = solution.design, set(solution.column_indices.tolist())
    start = int(design.formula.intercept)
    for term in design.exogenous + design.endogenous:
        count = len(estimated.intersection(term.column_indices))
        contrasts = np.eye(count, len(estimated), start)
        start += count
        yield term, contrasts, contrasts


def iter_hierarchical_tests(result: FitResult) -> Iterator[TermTest]:
    """Test each term after all others except those that contain it (type 2)."""
    solution, covariance = result.solution, result.covariance
    design, aliases = solution.design, find_linear_dependencies(solution)[1]
    interactions = [(set(term.term), term) for term in design.terms if len(term.term) > 1]
    for term in design.terms:
        higher_columns = [
            index for variables, other in interactions if set(term.term) < variables for index in other.column_indices
        ]
        hypotheses = np.vstack([_build_drop_hypothesis(term, design), make_unit_rows(higher_columns, design.width)])
        joint = find_testable_contrasts(solution, hypotheses, aliases)
        if not higher_columns:
            yield term, joint, joint
            continue
        higher = find_testable_contrasts(solution, make_unit_rows(higher_columns, design.width), aliases)
        contrasts = tested = compute_orthogonal_complement(joint, higher)
        if len(contrasts) and len(higher) and not covariance.is_classical and covariance.error_variance > 0:
            # The test is the part of the joint one that is uncorrelated with that of the higher terms.
            cross_covariance = higher @ covariance.orthonormal_matrix
            slopes = np.linalg.lstsq(cross_covariance @ higher.T, cross_covariance @ contrasts.T, rcond=1e-12)[0]
            tested = contrasts - slopes.T @ higher
            tested = np.linalg.qr(tested.T)[0].T
        yield term, contrasts, tested


def _build_drop_hypothesis(term: TermColumns, design: Design) -> Floats:
    """Return the hypothesis that drops `term` but keeps margins that others need, as the constant in `0 + g + h`."""
    rows = make_unit_rows(list(term.column_indices), design.width)
    margins = [
        set(term.term) - {node} if _is_full(component) else None for node, component in zip(term.term, term.components)
    ]
    if all(margin is None for margin in margins):
        return rows
    needed = [
        set(other.term) - {node}
        for other in design.terms
        if other is not term and not other.has_excluded_levels
        for node, component in zip(other.term, other.components)
        if isinstance(component, FactorCoding) and not component.is_full
    ]
    maps = [np.eye(count_columns([component])) for component in term.components]
    maps = [np.diff(identity, axis=0) if margin in needed else identity for identity, margin in zip(maps, margins)]
    return _compute_kronecker_product(maps) @ rows


def _is_full(component: TermComponent) -> bool:
    return isinstance(component, FactorCoding) and component.is_full


def _compute_kronecker_product(maps: list[Floats]) -> Floats:
    """Return the product in which the first variable varies fastest, in both rows and columns."""
    return reduce(lambda faster, slower: np.kron(slower, faster).astype(float), maps)


def iter_marginal_tests(result: FitResult) -> Iterator[TermTest]:
    """Test each term after all others (type 3), averaged equally over the levels of factors that it interacts with."""
    solution = result.solution
    design, aliases = solution.design, find_linear_dependencies(solution)[1]
    categorical = {node for node, variable in design.variables.items() if isinstance(variable, Factor)}
    categorical |= _find_binary_variables(solution)
    candidates = [
        (set(term.term), term) for term in design.terms if term.width and not categorical.isdisjoint(term.term)
    ]
    for term in design.terms:
        hypotheses, term_variables = make_unit_rows(list(term.column_indices), design.width), set(term.term)
        needed = {node for node, component in zip(term.term, term.components) if not _is_full(component)}
        for variables, other in candidates if term.width else ():
            if other is not term and needed <= variables and variables - term_variables <= categorical:
                hypotheses[:, other.start : other.start + other.width] = _compute_marginal_weights(term, other)
        contrasts = find_testable_contrasts(solution, hypotheses, aliases)
        yield term, contrasts, contrasts


def _compute_marginal_weights(term: TermColumns, other: TermColumns) -> Floats:
    """Return the weights (term.width, other.width) of `other`'s coefficients in the marginal effect of `term`."""
    term_components, other_components = dict(zip(term.term, term.components)), dict(zip(other.term, other.components))
    nodes = [*other.term, *(node for node in term.term if node not in other_components)]
    maps = [_map_coefficients(term_components.get(node), other_components.get(node)) for node in nodes]
    weights = _compute_kronecker_product(maps).reshape(*(len(component) for component in maps[::-1]), other.width)
    order = [*(node for node in nodes if node not in term_components), *term.term[::-1]]
    return weights.transpose(*(nodes[::-1].index(node) for node in order), len(nodes)).reshape(term.width, other.width)


def _map_coefficients(target: TermComponent | None, source: TermComponent | None) -> Floats:
    """Map one variable's coefficients in the other term to those in the tested term. None means that it is absent."""
    if isinstance(target, NumericVariable):
        return np.eye(len(target.get_names()))
    if isinstance(source, NumericVariable):
        return np.full((1, 1), 0.5)
    values = np.ones((len(target.factor.levels), 1)) if source is None and target else _build_level_matrix(source)
    if target is None:
        return values.mean(axis=0, keepdims=True)
    if target.is_full:
        return values
    if target.factor.excluded:  # Both terms then have the same dummies.
        return np.eye(target.width)
    return np.linalg.solve(np.column_stack([np.ones(len(values)), _build_level_matrix(target)]), values)[1:]


def _build_level_matrix(coding: FactorCoding | None) -> Floats:
    """Return the value of each column at each level, with shape (levels, width)."""
    assert coding is not None
    return np.eye(coding.width) if coding.is_full else coding.factor.build_contrasts().T


def _find_binary_variables(solution: LeastSquaresSolution) -> set[Node]:
    """Return the numeric variables that are always 0 or 1, among those whose coding affects the tests."""
    design, first = solution.design, solution.sample.statistics.initial_values
    candidates = {
        node: component.expression
        for term in design.terms
        if len(term.term) > 1 or not (design.formula.intercept or design.formula.effects)
        for node, component in zip(term.term, term.components)
        if type(component) is NumericVariable and first.get(node, 0) in (0, 1)
    }
    if not candidates:
        return set()
    if (sample := solution.sample.input_sample) is not solution.sample:  # The fit's rows are group means.
        sums = sample.reduce_blocks(partial(_count_nonbinary, candidates))
    else:
        sums = solution.reduce_blocks(partial(_count_in_block, candidates))
    return {node for node in candidates if not sums[node]}


def _count_in_block(candidates: dict[Node, Node], block: ResidualBlock, sums: Accumulator) -> None:
    _count_nonbinary(candidates, block.rows, sums)


def _count_nonbinary(candidates: dict[Node, Node], rows: RowView, sums: Accumulator) -> None:
    for node, expression in candidates.items():
        values = rows.evaluate_numeric(expression)
        sums.add(node, np.count_nonzero((values != 0) & (values != 1)))
