"""The columns of one term: the products of its variables' columns, with the first variable changing fastest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.design.matrix.factors import Factor
from paribus.design.matrix.transforms import BasisExpansion, NumericVariable
from paribus.design.sample.row_view import RowView
from paribus.formula.dummies import list_written_variables
from paribus.formula.expansion import Term
from paribus.formula.node import Node
from paribus.numerics.matrix import SparseDummies
from paribus.numerics.scatter_gather import multiply_optional


@dataclass(frozen=True, eq=False)
class FactorCoding:
    """A factor within one term: as contrasts, or with a dummy for every level if `is_full`."""

    factor: Factor
    is_full: bool

    @property
    def label(self) -> str:
        return self.factor.label

    @property
    def is_dummies(self) -> bool:
        return self.is_full or self.factor.coding == "dummy"

    @property
    def has_reference_column(self) -> bool:
        """Whether the level named by `ref=` has a dummy."""
        return self.is_full and self.factor.has_explicit_reference

    @property
    def width(self) -> int:
        return len(self.factor.levels) - (0 if self.is_full else len(self.factor.references))

    def get_names(self) -> list[str]:
        if self.is_full:
            return [f"{self.label}[{level}]" for level in self.factor.levels]
        return self.factor.get_contrast_names()

    def get_dummy_indices(self, rows: RowView) -> Codes:
        """Return the index of each row's dummy, or `width` for a reference level."""
        return self._dummy_by_code.take(rows.get_codes(self.factor.grouping))

    def build_columns(self, rows: RowView) -> np.ndarray:
        if self.is_dummies:
            return self.get_dummy_indices(rows) == np.arange(self.width, dtype=np.int32)[:, None]
        return self._contrasts_by_code.take(rows.get_codes(self.factor.grouping), axis=1)

    @cached_property
    def _dummy_by_code(self) -> Codes:
        indices = self.factor.level_indices
        if self.is_full:
            return indices
        dummy_by_level = np.full(len(indices), self.width, np.int32)
        dummy_by_level[np.delete(np.arange(len(indices)), self.factor.references)] = np.arange(self.width)
        return dummy_by_level[indices]

    @cached_property
    def _contrasts_by_code(self) -> Floats:
        return self.factor.build_contrasts()[:, self.factor.level_indices]


TermComponent = NumericVariable | FactorCoding


@dataclass(frozen=True, eq=False, slots=True)
class TermColumns:
    """The `width` columns of a term, which begin at index `start` of the design matrix."""

    term: Term
    components: tuple[TermComponent, ...]
    start: int
    width: int
    is_sparse: bool

    @property
    def label(self) -> str:
        return ":".join(variable.label for variable in list_written_variables(self.term))

    @property
    def has_excluded_levels(self) -> bool:
        """Whether `i()` fixes the coefficients of some levels at zero, whatever the other terms are."""
        return any(isinstance(component, FactorCoding) and component.factor.excluded for component in self.components)

    @property
    def column_indices(self) -> range:
        return range(self.start, self.start + self.width)

    def get_names(self) -> list[str]:
        names = self.components[0].get_names()
        for component in self.components[1:]:
            names = [f"{prefix}:{name}" for name in component.get_names() for prefix in names]
        return names

    def get_column_keys(self) -> list[frozenset[tuple[str, int]]]:
        """Return an identifier for each column that is independent of variable order and whitespace."""
        keys: list[frozenset[tuple[str, int]]] = [frozenset()]
        for node, component in zip(self.term, self.components):
            labels = [
                (name, 0) if isinstance(component, FactorCoding) else (node.key, i)
                for i, name in enumerate(component.get_names())
            ]
            keys = [key | {label} for label in labels for key in keys]
        return keys

    def order_references_last(self) -> Sequence[int]:
        """Return `column_indices`, sorted by the number of explicit `ref=` levels in each column.

        A product with `i()` has fixest's order, so that the same collinear columns are omitted: the last variable
        changes fastest, and if every combination of levels has a dummy, the first is the reference.
        """
        if len(self.term) > 1 and _has_dummy_call(self.term):
            shape = [count_columns([component]) for component in self.components]
            indices = np.reshape(self.column_indices, shape, order="F").ravel()
            return np.roll(indices, -1 if _is_constant_spanned(self.components) else 0).tolist()
        if not any(
            isinstance(component, FactorCoding) and component.has_reference_column for component in self.components
        ):
            return self.column_indices
        counts = np.zeros(1, np.int64)
        for component in self.components:
            is_reference = np.zeros(count_columns([component]), np.int64)
            if isinstance(component, FactorCoding) and component.has_reference_column:
                is_reference[component.factor.reference] = 1
            counts = np.add.outer(is_reference, counts).ravel()
        return (self.start + np.argsort(counts, kind="stable")).tolist()

    def build_dense(self, rows: RowView) -> np.ndarray:
        """Return the (width, n) columns on `rows`."""
        columns = self.components[0].build_columns(rows)
        for component in self.components[1:]:
            factors = component.build_columns(rows)
            columns = (factors[:, None] * columns).reshape(len(factors) * len(columns), len(rows))
        return columns

    def build_dummies(self, rows: RowView) -> SparseDummies:
        first, *others = (component for component in self.components if isinstance(component, FactorCoding))
        index, width = first.get_dummy_indices(rows), first.width
        for component in others:
            inner_index = component.get_dummy_indices(rows)
            is_reference = (index == width) | (inner_index == component.width)
            index = np.where(is_reference, width * component.width, index + width * inner_index)
            width *= component.width
        values = (c.build_columns(rows)[0] for c in self.components if isinstance(c, NumericVariable))
        return SparseDummies(width, index, multiply_optional(*values))


def count_columns(components: Sequence[TermComponent]) -> int:
    return prod(c.width if isinstance(c, FactorCoding) else len(c.get_names()) for c in components)


def can_be_sparse(components: Sequence[TermComponent]) -> bool:
    return all(c.is_dummies if isinstance(c, FactorCoding) else not isinstance(c, BasisExpansion) for c in components)


def choose_codings(
    terms: Sequence[Term], variables: Mapping[Node, NumericVariable | Factor], has_constant: bool
) -> list[tuple[TermComponent, ...]]:
    """R's rule: a factor takes contrasts if the rest of its term lies within an earlier term, or is the constant.

    Without a constant, the first factor in the model has all of its dummies. Terms with `i()` have their own rule, and
    count as no other term's margin.
    """
    codings = []
    earlier_terms: list[Term] = []
    for term in terms:
        if _has_dummy_call(term):
            codings.append(_choose_dummy_codings([variables[node] for node in term], has_constant))
            has_constant = has_constant or _is_constant_spanned(codings[-1])
            continue
        components: list[TermComponent] = []
        for node in term:
            variable = variables[node]
            if isinstance(variable, Factor):
                margin = set(term) - {node}
                uses_contrasts = has_constant and (not margin or any(map(margin.issubset, earlier_terms)))
                components.append(FactorCoding(variable, not uses_contrasts))
                has_constant = True
            else:
                components.append(variable)
        codings.append(tuple(components))
        earlier_terms.append(term)
    return codings


def _has_dummy_call(term: Term) -> bool:
    return any(node.is_call("i") for node in term)


def _is_constant_spanned(components: Sequence[TermComponent]) -> bool:
    return all(isinstance(component, FactorCoding) and component.is_full for component in components)


def _choose_dummy_codings(
    variables: Sequence[NumericVariable | Factor], has_constant: bool
) -> tuple[TermComponent, ...]:
    """fixest's rule: each level that is not excluded has a dummy, but a main effect beside a constant lacks one."""
    needs_reference = has_constant and len(variables) == 1
    return tuple(
        FactorCoding(variable, not (variable.excluded or needs_reference)) if isinstance(variable, Factor) else variable
        for variable in variables
    )
