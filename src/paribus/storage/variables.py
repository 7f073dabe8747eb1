"""The variables and terms of a design, with their learned constants and levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paribus.design.matrix.factors import Factor
from paribus.design.matrix.terms import FactorCoding, TermColumns, TermComponent, count_columns
from paribus.design.matrix.transforms import NumericVariable, Polynomial, Spline
from paribus.formula.functions import check_variable
from paribus.formula.node import Node
from paribus.formula.parser import parse
from paribus.runtime import limits
from paribus.storage.expressions import format_expression, parse_expression
from paribus.storage.levels import decode_grouping, encode_levels
from paribus.storage.schema import (
    AnyVariableRecord,
    FactorRecord,
    NumericRecord,
    PolynomialRecord,
    SplineRecord,
    TermRecord,
    require,
)

type Variable = NumericVariable | Factor


@dataclass(frozen=True, eq=False, slots=True)
class LabeledTerm(TermColumns):
    """A term whose variables have no position in the formula's text, from which a fit derives the label."""

    written_label: str

    @property
    def label(self) -> str:
        return self.written_label


def encode_variable(variable: Variable) -> AnyVariableRecord:
    text, definition = variable.node.text, format_expression(variable.node)
    expression = variable.grouping.key[0] if isinstance(variable, Factor) else variable.expression
    common: dict[str, Any] = {"text": text, "expression": format_expression(expression)}
    common["definition"] = None if definition == text else definition
    match variable:
        case Factor():
            return FactorRecord(
                **common,
                label=variable.label,
                levels=encode_levels(variable.grouping.variable_levels[0].values[np.argsort(variable.level_indices)]),
                labels=list(variable.levels),
                coding=variable.coding,  # type: ignore[arg-type]
                reference=variable.reference,
                excluded=variable.excluded,
            )
        case Polynomial():
            centers = list(variable.centers[: variable.width])
            return PolynomialRecord(**common, centers=centers, norms=list(variable.norms))
        case Spline():
            knots = list(variable.knots)
            return SplineRecord(**common, knots=knots, degree=variable.degree, natural=variable.is_natural)
    assert type(variable) is NumericVariable
    return NumericRecord(**common)


def decode_variable(record: AnyVariableRecord) -> Variable:
    check_variable(parsed := parse(record.definition or record.text))
    node = Node(parsed.kind, parsed.value, parsed.args, parsed.options, (record.text, 0, len(record.text)))
    expression, name = parse_expression(record.expression), repr(record.text[:60])
    match record:
        case FactorRecord():
            grouping, count = decode_grouping([expression], [record.levels]), len(record.labels)
            require(grouping.level_count == count <= limits.MAX_DESIGN_COLUMNS, f"{name} needs a label for each level")
            require(max(record.reference, *record.excluded, 0) < count, f"{name} refers to a level that it lacks")
            is_valid = len(set(record.excluded)) == len(record.excluded) and record.coding == "dummy"
            require(is_valid or not record.excluded, f"`excluded` of {name} must be distinct levels of dummies")
            indices, labels = np.arange(count, dtype=np.int32), tuple(record.labels)
            return Factor(
                node, record.label, grouping, labels, indices, record.reference, record.coding, record.excluded
            )
        case PolynomialRecord():
            is_valid = 0 < len(record.centers) == len(record.norms) - 1 <= limits.MAX_POLYNOMIAL_DEGREE
            require(is_valid, f"{name} needs a center for each degree, and one more norm")
            return Polynomial(node, expression, tuple(record.centers), tuple(record.norms))
        case SplineRecord():
            knots = record.knots
            is_valid = 2 <= len(knots) <= limits.MAX_SPLINE_COLUMNS + 2 and knots == sorted(knots)
            require(is_valid and knots[0] < knots[1] and knots[-2] < knots[-1], f"the knots of {name} must increase")
            is_valid = record.degree == 3 if record.natural else 1 <= record.degree <= limits.MAX_SPLINE_DEGREE
            require(is_valid, f"{name} cannot have the degree {record.degree}")
            return Spline(node, expression, tuple(knots), record.degree, record.natural)
    return NumericVariable(node, expression)


def encode_term(term: TermColumns, indices: Mapping[Node, int], names: Sequence[str]) -> TermRecord:
    """`indices` locates each variable in the file, and `names` are those of the design's columns."""
    codings = zip(term.term, term.components)
    all_levels = tuple(indices[node] for node, coding in codings if isinstance(coding, FactorCoding) and coding.is_full)
    columns = list(names[term.start : term.start + term.width])
    return TermRecord(term.label, [indices[node] for node in term.term], columns, all_levels)


def decode_components(record: TermRecord, variables: Sequence[Variable]) -> tuple[TermComponent, ...]:
    name, indices = repr(record.label[:60]), record.variables
    is_valid = indices and max(indices) < len(variables) and len(set(indices)) == len(indices)
    require(is_valid, f"the term {name} must refer to distinct `variables`")
    components = tuple(
        FactorCoding(variable, index in record.all_levels)
        if isinstance(variable := variables[index], Factor)
        else variable
        for index in indices
    )
    require(count_columns(components) == len(record.columns), f"the term {name} needs a name for each of its columns")
    return components
