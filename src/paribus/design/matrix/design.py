"""The columns of a model. A design is built on a sample, and then builds its matrix on fitted or new rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, prod

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.design.matrix.factors import Factor, build_factor
from paribus.design.matrix.response import OffsetResponse, WorkingResponse
from paribus.design.matrix.terms import (
    FactorCoding,
    TermColumns,
    TermComponent,
    can_be_sparse,
    choose_codings,
    count_columns,
)
from paribus.design.matrix.transforms import NumericVariable, Spline, build_numeric_variables
from paribus.design.sample.attrition import count_incomplete_rows
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.design.sample.specification import get_base_expression
from paribus.errors import DataError, EstimationError
from paribus.formula.expansion import Formula, Term
from paribus.formula.functions import BASIS_FUNCTIONS
from paribus.formula.node import Node
from paribus.numerics.fixed_effects.components import SlopeBasis
from paribus.numerics.matrix import BlockMatrix, LevelTable, SparseDummies
from paribus.numerics.scatter_gather import subtract_by_level
from paribus.numerics.tiles import MAX_TILED_WIDTH, ColumnBuffers, TiledMatrix
from paribus.runtime import limits
lazy from paribus.numerics.demeaned_dummies import DemeanedMatrix, DummyProjection, EffectTable

INTERCEPT = "(Intercept)"
# Below this many values a factor's dummies are cheaper stored densely than as indices.
_SPARSE_VALUES = 200_000
# Under absorbed effects, sparse storage is faster beyond this many dummies.
_MAX_DENSE_DEMEANED_DUMMIES = MAX_TILED_WIDTH
# It needs a direct solve for all effects but the largest, which may have this many levels, or two per dummy.
_MAX_SMALL_EFFECT_LEVELS = 500
_MIN_TILED_ROWS, _MIN_TILED_VALUES, _MIN_TILED_VALUES_WITH_KEYS = 1_000, 2_000_000, 60_000


@dataclass(frozen=True, eq=False)
class FixedEffectProjection:
    """The projection of the design's columns on one absorbed effect.

    `tables` holds a (levels, width) array, or None for zeros, for the effect's intercept and each varying slope.
    If the design has sparse columns, it is an `EffectTable`.
    """

    name: str
    grouping: Grouping
    slopes: tuple[Node, ...]
    slope_basis: SlopeBasis
    tables: Sequence[Floats | EffectTable | None]

    def locate(self, rows: RowView) -> tuple[Codes, list[Floats | None]]:
        """Return each row's group code, and the multipliers of each table on those rows."""
        codes = rows.get_codes(self.grouping)
        return codes, self.slope_basis.evaluate(codes, [rows.evaluate_numeric(slope) for slope in self.slopes])


@dataclass(frozen=True, eq=False)
class Design:
    """The layout of the design matrix and the transformations that produce it.

    The columns are the sparse terms, the constant (unless effects are absorbed), the dense terms and the outcome.

    Attributes
    ----------
    names : tuple of str
        The name of each column.
    constant_index : int or None
        The column of ones, which is a regressor only if the formula has an intercept.
    centers : (width,)
        Subtracted from the columns to preserve precision, if an intercept or an effect absorbs the shift.
    unused_terms : tuple of TermColumns
        Columns that are built but not in the model, such as the second-stage outcome in a first stage.
    is_tiled : bool
        Whether passes use the fused kernel. It depends on the sample's size alone, so results are reproducible.
    """

    formula: Formula
    variables: Mapping[Node, NumericVariable | Factor]
    exogenous: tuple[TermColumns, ...]
    endogenous: tuple[TermColumns, ...]
    instruments: tuple[TermColumns, ...]
    outcome: TermColumns
    names: tuple[str, ...]
    constant_index: int | None
    sparse_width: int
    centers: Floats
    response: WorkingResponse
    projections: tuple[FixedEffectProjection, ...] = ()
    unused_terms: tuple[TermColumns, ...] = ()
    is_tiled: bool = False

    @property
    def weighting(self) -> Weighting:
        return self.response.weighting

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def block_width(self) -> int:
        """The number of values that a block stores per row, if its demeaned dummies are written out."""
        return self.width if self.formula.effects else self.sparse_block_width

    @property
    def sparse_block_width(self) -> int:
        """The number of values that a block stores per row, in a pass that writes out no sparse column."""
        return self.width - self.sparse_width + (2 if self.sparse_width else 0)

    @property
    def dummy_projection(self) -> DummyProjection | None:
        """The projection of the sparse columns on the absorbed effects, if there are both."""
        tables = (projection.tables[0] for projection in self.projections if self.sparse_width)
        return next((table.projection for table in tables if isinstance(table, EffectTable)), None)

    @property
    def terms(self) -> tuple[TermColumns, ...]:
        """The terms with coefficients, in display order."""
        return self.endogenous + self.exogenous

    def get_column_indices(self, terms: Sequence[TermColumns], *, intercept: bool = False) -> list[int]:
        indices = [index for term in terms for index in term.column_indices]
        if intercept and self.formula.intercept and self.constant_index is not None:
            return [self.constant_index, *indices]
        return indices

    def build_matrix(
        self,
        rows: RowView,
        *,
        raw: bool = False,
        only: Sequence[TermColumns] | None = None,
        response: Floats | None = None,
    ) -> BlockMatrix:
        """Return the matrix on `rows`, centered and demeaned unless `raw`. Terms not in `only` equal their centers.

        `response` takes the position of the outcome.
        """
        all_terms = (*self.exogenous, *self.endogenous, *self.instruments, *(self.unused_terms or [self.outcome]))
        n, dense_start = len(rows), self.sparse_width
        if self.is_tiled and n >= _MIN_TILED_ROWS and not raw and only is None:
            return self._build_tiled_matrix(rows, all_terms, response)
        dense = (np.empty if only is None else np.zeros)((self.width - dense_start, n))
        centers = [0.0] * self.width if raw else self.centers.tolist()
        dummies, included = {}, None if only is None else set(only)
        if self.constant_index is not None:
            dense[0] = 1
        for term in all_terms:
            start, component = term.start, term.components[0]
            if included is not None and term not in included:
                if term.is_sparse:
                    dummies[start] = SparseDummies(term.width, np.full(n, term.width, np.int32))
            elif response is not None and start == self.width - 1:
                np.subtract(response, centers[start], out=dense[-1])
            elif term.is_sparse:
                dummies[start] = term.build_dummies(rows)
            elif len(term.components) == 1 and type(component) is NumericVariable:
                rows.fill(dense[start - dense_start], component.expression, centers[start])
            elif term.width:
                shifts = 0.0 if raw else self.centers[start : start + term.width, None]
                np.subtract(term.build_dense(rows), shifts, out=dense[start - dense_start :][: term.width])
        if not raw:
            for codes, multipliers, table in self.iter_projections(rows):
                subtract_by_level(dense, codes, table, multipliers)
        matrix = BlockMatrix(dense, tuple(dummies[start] for start in sorted(dummies)))
        if raw or (dummy_projection := self.dummy_projection) is None:
            return matrix
        effect_codes = [rows.get_codes(projection.grouping) for projection in self.projections]
        return DemeanedMatrix.from_codes(matrix, effect_codes, dummy_projection)

    def _build_tiled_matrix(self, rows: RowView, terms: Sequence[TermColumns], response: Floats | None) -> TiledMatrix:
        columns = [] if self.constant_index is None else [ColumnBuffers([np.broadcast_to(1.0, len(rows))])]
        for term in sorted(terms, key=lambda term: term.start):
            if response is not None and term.start == self.width - 1:
                columns.append(ColumnBuffers([response]))
            elif len(term.components) == 1 and type(component := term.components[0]) is NumericVariable:
                columns.append(rows.locate_buffers(component.expression))
            elif term.width:
                columns += [ColumnBuffers([values]) for values in term.build_dense(rows)]
        projections = [LevelTable(table, codes, values) for codes, values, table in self.iter_projections(rows)]
        return TiledMatrix(rows.positions, columns, self.centers, projections)

    def build_weighted_matrix(self, rows: RowView, *, raw: bool = False) -> tuple[BlockMatrix, Floats | None]:
        """Return the matrix with the working response as its outcome, and the working weights."""
        response, weights = self.response.evaluate(rows)
        return self.build_matrix(rows, raw=raw, response=response), weights

    def with_outcome_column(self, formula: Formula, term: TermColumns, column_index: int) -> Design:
        """Return the first-stage design: the same matrix, with an endogenous column as the outcome."""
        return replace(
            self,
            formula=formula,
            exogenous=self.exogenous + self.instruments,
            endogenous=(),
            instruments=(),
            outcome=replace(term, start=column_index, width=1),
            unused_terms=(*self.endogenous, self.outcome),
        )

    def evaluate_outcome(self, rows: RowView) -> Floats:
        columns = next((term for term in self.unused_terms if self.outcome.start in term.column_indices), self.outcome)
        return np.asarray(columns.build_dense(rows)[self.outcome.start - columns.start], np.float64)

    def list_outcome_inputs(self) -> list[Node]:
        """Return the expressions that `evaluate_outcome` reads."""
        components = self.outcome.components
        return [c.factor.grouping.key[0] if isinstance(c, FactorCoding) else c.expression for c in components]

    def evaluate_offset(self, rows: RowView) -> Floats | float:
        return 0.0 if self.formula.offset is None else rows.evaluate_numeric(self.formula.offset)

    def iter_projections(self, rows: RowView) -> Iterator[tuple[Codes, Floats | None, Floats]]:
        """Yield the codes, the multipliers and the table of the dense columns, for each component of the effects."""
        for projection in self.projections:
            if any(table is not None for table in projection.tables):
                codes, values = projection.locate(rows)
                for multipliers, table in zip(values, projection.tables):
                    if table is not None:
                        yield codes, multipliers, table if isinstance(table, np.ndarray) else table.dense


def build_design(
    sample: Sample, *, dense: bool = False, extra_factor: FactorCoding | None = None, allows_wide: bool = False
) -> Design:
    """Build the design of `sample`. `dense` stores every dummy column, which subtracting group means requires.

    `extra_factor` becomes the last exogenous term, although the formula does not have it. `allows_wide` accepts more
    columns than observations, which a penalty can estimate.
    """
    formula = sample.specification.formula
    variables = sample.variables or _build_variables(sample)
    has_constant = formula.intercept or bool(formula.effects)
    exogenous_count = len(formula.terms)
    excluded = tuple(term for term in formula.instruments if term not in formula.terms)
    terms: list[Term] = [*formula.terms, *formula.endogenous, *excluded, (formula.outcome,)]
    codings = choose_codings(formula.terms + formula.endogenous, variables, has_constant)
    codings += choose_codings(formula.terms + excluded, variables, has_constant)[exogenous_count:] if excluded else []
    codings += choose_codings(terms[-1:], variables, has_constant)
    if extra_factor is not None:
        terms.insert(exogenous_count, (extra_factor.factor.node,))
        codings.insert(exogenous_count, (extra_factor,))
        exogenous_count += 1
    widths = list(map(count_columns, codings))
    _check_size(terms, codings, widths, sample, allows_wide)

    max_dense_width = inf if dense else max(3, _SPARSE_VALUES / sample.statistics.row_count)
    sparse_flags = [width > max_dense_width and can_be_sparse(coding) for coding, width in zip(codings, widths)]
    sparse_width = sum(width for width, is_sparse in zip(widths, sparse_flags) if is_sparse)
    if sparse_width and formula.effects and not _can_demean_sparsely(sample, sparse_width):
        sparse_flags, sparse_width = [False] * len(widths), 0
    next_index = {True: 0, False: sparse_width + (not formula.effects)}
    names = [INTERCEPT] * (sum(widths) + (not formula.effects))
    centers = np.zeros(len(names))
    term_columns, initial_values = [], sample.statistics.initial_values
    for term, components, width, is_sparse in zip(terms, codings, widths, sparse_flags):
        term_columns.append(columns := TermColumns(term, components, next_index[is_sparse], width, is_sparse))
        next_index[is_sparse] += width
        names[columns.start : next_index[is_sparse]] = columns.get_names()
        if has_constant and all(type(component) is NumericVariable for component in components):
            centers[columns.start] = prod(initial_values.get(variable, 0) for variable in term)
        elif has_constant and len(components) == 1 and isinstance(spline := components[0], Spline):
            centers[columns.column_indices] = spline.compute_centers()
    instruments_start = exogenous_count + len(formula.endogenous)
    return Design(
        formula,
        variables,
        tuple(term_columns[:exogenous_count]),
        tuple(term_columns[exogenous_count:instruments_start]),
        tuple(term_columns[instruments_start:-1]),
        term_columns[-1],
        _deduplicate_names(names),
        None if formula.effects else sparse_width,
        sparse_width,
        centers,
        OffsetResponse(sample.weighting, term_columns[-1], formula.offset)
        if formula.offset
        else WorkingResponse(sample.weighting),
        is_tiled=not sparse_width and len(names) <= MAX_TILED_WIDTH and _is_large(sample, len(names)),
    )


def _can_demean_sparsely(sample: Sample, dummy_count: int) -> bool:
    effects = sample.specification.formula.effects
    if dummy_count <= _MAX_DENSE_DEMEANED_DUMMIES or any(effect.slopes for effect in effects):
        return False
    cells = sample.get_cell_table(sample.specification.effect_variables)
    level_counts = [cells.get_groups(effect.key)[0].level_count for effect in effects]
    return sum(level_counts) - max(level_counts) <= max(_MAX_SMALL_EFFECT_LEVELS, 2 * dummy_count)


def _is_large(sample: Sample, width: int) -> bool:
    """Whether the fused kernel repays loading Numba, which a fit with effects or clusters does sooner anyway."""
    return sample.statistics.row_count * width > (
        _MIN_TILED_VALUES_WITH_KEYS if sample.cell_tables else _MIN_TILED_VALUES
    )


def _build_variables(sample: Sample) -> dict[Node, NumericVariable | Factor]:
    factors: dict[Node, NumericVariable | Factor] = {}
    numeric = []
    for node in sample.specification.formula.variables:
        key = (get_base_expression(node),)
        if node in sample.statistics.initial_values or node.is_call(*BASIS_FUNCTIONS) or key not in sample.cell_tables:
            numeric.append(node)
        else:
            column = sample.source.resolve(key[0].value) if key[0].kind == "name" else ""
            grouping = sample.cell_tables[key].get_groups(key)[0]
            factors[node] = build_factor(node, grouping, sample.metadata.value_labels.get(column, {}))
    return factors | dict(zip(numeric, build_numeric_variables(numeric, sample)))


def _check_size(
    terms: list[Term], codings: list[tuple[TermComponent, ...]], widths: list[int], sample: Sample, allows_wide: bool
) -> None:
    column_count = sum(widths) - 1 + sample.specification.formula.intercept
    if column_count <= min(limits.MAX_DESIGN_COLUMNS, inf if allows_wide else sample.n):
        return
    widest = widths.index(max(widths))
    fix = "Use fewer terms."
    if any(isinstance(component, FactorCoding) for component in codings[widest]):
        key = ":".join(get_base_expression(variable).text for variable in terms[widest])
        fix = f"{key} alone has {widths[widest]:,} columns: remove it, or absorb it as in y ~ x | {key}."
    if column_count > limits.MAX_DESIGN_COLUMNS:
        raise DataError(
            f"The model has {column_count:,} columns, over the limit of {limits.MAX_DESIGN_COLUMNS:,}.", fix
        )
    # Empty cells and aliased dummies can leave fewer terms than columns, which only the fit determines.
    if max(widths) >= sample.n - 1 or column_count > 4 * sample.n:
        # If missing values removed most rows, `explain_attrition` gives the remedy.
        fix = "" if count_incomplete_rows(sample.dropped) >= sample.statistics.row_count else fix
        raise EstimationError(f"The model has {column_count:,} terms but only {sample.n:,} rows.", fix)


def _deduplicate_names(names: list[str]) -> tuple[str, ...]:
    if len(set(names)) == len(names):
        return tuple(names)
    seen: Counter[str] = Counter()
    return tuple(name if seen.update([name]) or seen[name] == 1 else f"{name} ({seen[name]})" for name in names)
