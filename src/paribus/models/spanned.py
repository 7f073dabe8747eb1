"""Find variables whose linear term is not in the formula but is spanned by absorbed effects or dummies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from paribus.design.matrix.design import build_design
from paribus.design.matrix.factors import Factor
from paribus.formula.expansion import Term
from paribus.formula.node import Node
from paribus.models.least_squares import factorize_design
from paribus.models.solution import LeastSquaresSolution
from paribus.runtime.threads import numerical_context

_RELATIVE_TOLERANCE = 1e-7


def find_spanned_variables(
    solution: LeastSquaresSolution, terms_by_variable: Mapping[Node, Sequence[Term]]
) -> frozenset[Node]:
    """Return the variables that the absorbed effects span, alone or together with the terms of other variables.

    The slope of such a variable is not identified: if `x` is spanned, `I(x^2)` and `I((x - 20)^2)` are one model.
    `terms_by_variable` maps each numeric variable to the terms that use it.
    """
    formula, sample = solution.design.formula, solution.sample
    terms = formula.terms + formula.endogenous
    variables = [node for node in terms_by_variable if (node,) not in terms]
    # Dummies can span a variable as effects do. Panel estimators transform the rows, so their terms are not checked.
    has_dummies = any(isinstance(variable, Factor) for variable in solution.design.variables.values())
    is_transformed = sample is not sample.input_sample or (solution.design.projections and not formula.effects)
    if not variables or is_transformed or not (formula.effects or has_dummies):
        return frozenset()
    # I() keeps a variable numeric even if it is also a cluster key.
    linear_terms = tuple((Node("call", "I", (node,), source_span=node.source_span),) for node in variables)
    extended = replace(formula, terms=terms + linear_terms, endogenous=(), instruments=())
    sample = replace(sample, specification=replace(sample.specification, formula=extended))
    with numerical_context():
        factorized = factorize_design(sample, build_design(sample))
    original, added = factorized.design.exogenous[: len(terms)], factorized.design.exogenous[len(terms) :]
    spanned = set()
    for node, linear in zip(variables, added):
        if (dependency := factorized.decomposition.aliased_columns.get(linear.start)) is not None:
            excluded = [term for term in original if term.term in terms_by_variable[node]]
            excluded += [term for term in added if term is not linear]
            contributions = np.abs(dependency) * factorized.column_norms
            if (
                contributions[factorized.design.get_column_indices(excluded)].max(initial=0)
                <= _RELATIVE_TOLERANCE * contributions[linear.start]
            ):
                spanned.add(node)
    return frozenset(spanned)
