"""Evaluate a fit's design on new rows, and detect those whose prediction is not estimable."""

from dataclasses import dataclass, replace

import numpy as np

from paribus.arrays import Floats, Mask
from paribus.data.sources.columns import as_series
from paribus.design.matrix.design import Design
from paribus.design.matrix.factors import Factor
from paribus.design.matrix.terms import TermColumns
from paribus.design.sample.levels import Grouping, format_level_labels
from paribus.design.sample.row_filter import find_invalid_rows, find_outside_breaks
from paribus.design.sample.row_view import RowView
from paribus.errors import DataError
from paribus.formula.functions import bind_arguments
from paribus.formula.node import Node
from paribus.inference.estimability import find_linear_dependencies
from paribus.messages import Argument, Message
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.decomposition import COLLINEARITY_TOLERANCE
from paribus.numerics.matrix import BlockMatrix

_UNKNOWN_ROW_FIX = Message(t"Remove such rows, or give {Argument('unknown', 'null')}.")
# Above the solver's error in a null vector, and almost surely below a sum of random effects of unit size.
_NULL_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class PredictionDesign:
    """A design for new rows. It holds no data, so it can be sent to wherever the rows are.

    Attributes
    ----------
    terms : tuple of TermColumns
        Those that are evaluated. The others have no effect on a prediction.
    inputs : tuple of Node
        The expressions that must be finite, with learned constants substituted.
    groupings : tuple of Grouping
        Those in which a row must have a level that the fit has.
    aliases : (width, m)
        Combinations that are zero on the fit's rows, to within the (m,) `alias_tolerances`. `omitted` describes each.
    null_vector : tuple of (levels, 1)
        For each component of the effects, values that sum to zero on the fit's rows.
    strict : bool
        Whether a row that cannot be predicted is an error.
    """

    design: Design
    terms: tuple[TermColumns, ...]
    inputs: tuple[Node, ...]
    groupings: tuple[Grouping, ...]
    aliases: Floats
    alias_tolerances: Floats
    omitted: tuple[str, ...]
    null_vector: tuple[Floats, ...]
    strict: bool

    def filter_known_rows(self, rows: RowView) -> RowView:
        """Return the rows that have every input, and only levels that occur in the fit."""
        for node in self.inputs if self.strict else ():
            if node.is_call("cut") and (is_outside := find_outside_breaks(rows, node)).any():
                value = rows.evaluate_numeric(bind_arguments(node)["x"])[is_outside.argmax()]
                raise DataError(f"The value {value:.15g} is outside the breaks of {node.text}.", _UNKNOWN_ROW_FIX)
        missing, infinite = find_invalid_rows(rows, self.inputs)
        if missing is not None and infinite is not None:
            rows = rows.filter(~(missing | infinite))
        for grouping in self.groupings:
            if len(rows) and (codes := rows.find_codes(grouping)).min() < 0:
                if self.strict:
                    level = _describe_levels(rows, int(codes.argmin()), [grouping])
                    raise DataError(f"{level} is not in the fit's sample, so its effect is unknown.", _UNKNOWN_ROW_FIX)
                rows = rows.filter(codes >= 0)
        return rows

    def build_matrix(self, rows: RowView) -> BlockMatrix:
        """Return the centered and demeaned matrix, with the outcome and the instruments set to their centers."""
        return self.design.build_matrix(rows, only=self.terms)

    def drop_zero_terms(self, coefficients: Floats) -> PredictionDesign:
        """Return a design that skips the terms that are zero in the (width,) `coefficients` and in each alias."""
        is_used = (coefficients != 0) | self.aliases.any(axis=1)
        terms = tuple(term for term in self.terms if is_used[term.start : term.start + term.width].any())
        inputs, groupings = _list_inputs(self.design, terms)
        return replace(self, terms=terms, inputs=inputs, groupings=groupings)

    def find_non_estimable(self, rows: RowView, matrix: BlockMatrix) -> Mask | None:
        """Return a mask of the rows whose prediction differs between solutions that fit equally well."""
        candidates = self._find_disconnected(rows), self._find_alias_violations(matrix)
        masks = [mask for mask in candidates if mask is not None]
        return np.logical_or.reduce(masks) if masks else None

    def _find_alias_violations(self, matrix: BlockMatrix) -> Mask | None:
        if not self.omitted:
            return None
        rounding = 1e-9 * np.abs(self.aliases[-len(matrix.dense) :]).T @ np.abs(matrix.dense)
        violations = np.abs(matrix.multiply(self.aliases)) > self.alias_tolerances[:, None] + rounding
        if self.strict and violations.any():
            raise DataError(
                f"A new row's prediction depends on the omitted term {self.omitted[violations.any(axis=1).argmax()]}: "
                "that holds on the rows of the fit, but not on this one.",
                _UNKNOWN_ROW_FIX,
            )
        return np.logical_or.reduce(violations)

    def _find_disconnected(self, rows: RowView) -> Mask | None:
        if not self.null_vector:
            return None
        total, magnitude, tables = np.zeros(len(rows)), np.ones(len(rows)), iter(self.null_vector)
        for projection in self.design.projections:
            codes, values = projection.locate(rows)
            for multipliers in values:
                contribution = next(tables)[:, 0].take(codes) * (1 if multipliers is None else multipliers)
                total += contribution
                magnitude += np.abs(contribution)
        disconnected = np.abs(total) > _NULL_TOLERANCE * magnitude
        if self.strict and disconnected.any():
            groupings = [projection.grouping for projection in self.design.projections]
            has_slopes = any(projection.slopes for projection in self.design.projections)
            cause = "a slope has no variation in its level, or " if has_slopes else ""
            levels = _describe_levels(rows, int(disconnected.argmax()), groupings)
            cause += "its rows do not connect these levels"
            raise DataError(f"The fit does not determine the effects at {levels}: {cause}.", _UNKNOWN_ROW_FIX)
        return disconnected


def make_prediction_design(
    design: Design, null_vector: tuple[Floats, ...] = (), strict: bool = False
) -> PredictionDesign:
    """Return the prediction design of a model that has a coefficient for every column."""
    terms, aliases = tuple(design.terms), np.zeros((design.width, 0))
    return PredictionDesign(design, terms, *_list_inputs(design, terms), aliases, np.zeros(0), (), null_vector, strict)


def _list_inputs(design: Design, terms: tuple[TermColumns, ...]) -> tuple[tuple[Node, ...], tuple[Grouping, ...]]:
    """Return the expressions and the groupings that `terms`, the effects and any offset read."""
    variables = {node: design.variables[node] for term in terms for node in term.term}.values()
    groupings = [variable.grouping for variable in variables if isinstance(variable, Factor)]
    groupings += [projection.grouping for projection in design.projections]
    inputs = [variable.expression for variable in variables if not isinstance(variable, Factor)]
    inputs += [node for grouping in groupings for node in grouping.key]
    inputs += [slope for projection in design.projections for slope in projection.slopes]
    inputs += [design.formula.offset] if design.formula.offset else []
    return tuple(dict.fromkeys(inputs)), tuple(groupings)


def build_prediction_design(solution: LeastSquaresSolution, strict: bool) -> PredictionDesign:
    solver, decomposition = solution.effect_solver, solution.decomposition
    design = solution.design if solver else replace(solution.design, projections=())
    null_vector = tuple(solver.draw_null_vector()) if solver and len(solver.components) > 1 else ()
    indices, aliases = find_linear_dependencies(solution)
    column_tolerances = (
        1e-7 * decomposition.column_norms + 1e3 * decomposition.rounding_error_bounds
    ) / solution.sample.n**0.5 + 10 * COLLINEARITY_TOLERANCE * np.abs(design.centers)
    names = [design.names[index] for index in indices]
    return replace(
        make_prediction_design(design, null_vector, strict),
        aliases=aliases,
        alias_tolerances=column_tolerances @ np.abs(aliases),
        omitted=tuple(f"{name!r} ({solution.omitted.get(name, 'collinear')})" for name in names),
    )


def build_linear_predictor(solution: LeastSquaresSolution) -> tuple[Floats, float]:
    """Return the (width,) coefficients on `PredictionDesign.build_matrix`, and the constant to add."""
    coefficients, outcome_index = to_centered_columns(solution, solution.coef), solution.design.outcome.start
    if solution.effect_solver is None:
        return coefficients, 0.0
    coefficients[outcome_index] = -1  # The outcome's column is minus its effects.
    return coefficients, solution.design.centers[outcome_index]


def to_centered_columns(solution: LeastSquaresSolution, weights: Floats) -> Floats:
    """Convert (k, ...) weights on the terms' columns to (width, ...) weights on the centered matrix."""
    design = solution.design
    centered_weights = np.zeros((design.width, *weights.shape[1:]))
    centered_weights[solution.column_indices] = weights
    if design.constant_index is not None:
        centered_weights[design.constant_index] += design.centers @ centered_weights
    return centered_weights


def _describe_levels(rows: RowView, row_index: int, groupings: list[Grouping]) -> str:
    single_row = rows.slice(row_index, row_index + 1)
    nodes = dict.fromkeys(node for grouping in groupings for node in grouping.key)
    labels = {node: format_level_labels(node, as_series(single_row.evaluate(node)))[0] for node in nodes}
    return " with ".join(f"{node.label} = {label[:60]!r}" for node, label in labels.items())
