"""One design that holds the columns of several, so that they share their passes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from paribus.arrays import Floats, Integers
from paribus.design.matrix.design import INTERCEPT, Design
from paribus.design.matrix.terms import FactorCoding, TermColumns
from paribus.numerics.tiles import MAX_TILED_WIDTH


def can_share_columns(design: Design) -> bool:
    """Whether its columns are dense, and its outcome is a column like the others."""
    return not design.sparse_width and design.formula.offset is None


def identify_terms(design: Design) -> dict[Hashable, TermColumns]:
    """Return the terms and the outcome, by keys that are equal in two designs on one sample if the columns are."""
    return {
        (
            term.term,
            tuple(isinstance(component, FactorCoding) and component.is_full for component in term.components),
            design.centers[term.start : term.start + term.width].tobytes(),
        ): term
        for term in (*design.exogenous, *design.endogenous, *design.instruments, design.outcome)
        if term.width
    }


def merge_designs(designs: Sequence[Design]) -> tuple[Design, list[Integers]]:
    """Return a design with each distinct term once, and the indices in it of each design's columns.

    The designs have the same sample and effects. In the result, the last term is the outcome in name only.
    """
    first = designs[0]
    names, centers = ([], []) if first.constant_index is None else ([INTERCEPT], [0.0])
    merged: dict[Hashable, TermColumns] = {}
    column_maps = []
    for design in designs:
        indices = np.zeros(design.width, np.int64)
        for key, term in identify_terms(design).items():
            if key not in merged:
                merged[key] = replace(term, start=len(names))
                names += design.names[term.start : term.start + term.width]
                centers += design.centers[term.start : term.start + term.width].tolist()
            indices[term.start : term.start + term.width] = merged[key].column_indices
        column_maps.append(indices)
    *terms, last = merged.values()
    union = replace(
        first,
        exogenous=tuple(terms),
        endogenous=(),
        instruments=(),
        outcome=last,
        names=tuple(names),
        centers=np.array(centers),
        is_tiled=len(names) <= MAX_TILED_WIDTH and any(design.is_tiled for design in designs),
    )
    return union, column_maps


@dataclass(eq=False)
class SelectedTables(Sequence[Floats | None]):
    """Some columns of the tables of a projection. They are copied on first use, since many models never need them."""

    tables: Sequence[Any]
    columns: Integers
    _copies: tuple[Floats | None, ...] = field(default=(), init=False)

    def __len__(self) -> int:
        return len(self.tables)

    def __getitem__(self, index: Any) -> Any:
        if not (copies := self._copies):
            copies = tuple(None if table is None else table.take(self.columns, axis=1) for table in self.tables)
            self._copies = copies
        return copies[index]

    def __iter__(self) -> Iterator[Floats | None]:
        return iter(self[:])

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)

    def release_copies(self) -> None:
        self._copies = ()
