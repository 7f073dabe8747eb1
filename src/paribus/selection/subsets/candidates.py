"""The subsets of a formula's terms that are valid models, and the columns of each."""

from dataclasses import replace
from itertools import product

import numpy as np

from paribus.arrays import Integers, Mask
from paribus.design.matrix.design import Design, build_design
from paribus.design.matrix.terms import FactorCoding, TermColumns, TermComponent, choose_codings, count_columns
from paribus.design.sample.sample import Sample
from paribus.formula.dummies import list_written_variables
from paribus.formula.expansion import Formula, Term, format_term, split_parts
from paribus.formula.node import Node
from paribus.formula.parser import parse
from paribus.selection.keep import resolve_kept_terms

# Whether each variable of a term is a factor with a dummy for every level.
type Coding = tuple[bool, ...]


class Candidates:
    """The models within a formula of T terms. Each is a mask of the terms.

    A factor takes another coding when the term that spans its margin leaves, or the factor that spans the constant.
    So a term has a block of columns for each coding that it can take. Block t is term t as in the full model.

    Attributes
    ----------
    design : Design
        Its `exogenous` terms are the blocks.
    requires : (T, T)
        Whether the first term may be in a model only with the second, whose variables are among its own.
    is_kept : (T,)
    coding_sources : dict
        For each term with several blocks, a (classes, T) mask. Its coding depends only on which classes have a member
        in the model.
    """

    def __init__(self, sample: Sample, keep: object) -> None:
        self.design = design = build_design(sample)
        self.formula, self.terms = design.formula, design.formula.terms
        self.has_constant = self.formula.intercept or bool(self.formula.effects)
        self.requires = _find_requirements(self.terms)
        named = resolve_kept_terms(design, keep)
        is_named = np.array([term in named for term in design.exogenous], bool)
        self.is_kept: Mask = is_named | self.requires[is_named].any(axis=0)
        self.coding_sources: dict[int, Mask] = {}
        self._block_indices: dict[tuple[int, Coding], int] = {}
        self._blocks_by_sources: dict[tuple[int, bytes], int] = {}
        for index, term in enumerate(design.exogenous):
            if any(isinstance(component, FactorCoding) for component in term.components):
                self._register_codings(index)
        if self.coding_sources:
            self.design = self._append_blocks(build_design(sample, dense=True))

    def find_movable(self, mask: Mask) -> Mask:
        """Return the terms that can leave or enter the model `mask`."""
        can_leave = mask & ~self.is_kept & ~self.requires[mask].any(axis=0) & (self.has_constant or mask.sum() > 1)
        return can_leave | (~mask & ~self.requires[:, ~mask].any(axis=1))

    def find_block(self, index: int, has_sources: Mask) -> int:
        """Return the block of term `index`, given which classes of its `coding_sources` are in the model."""
        if (key := (index, has_sources.tobytes())) not in self._blocks_by_sources:
            is_earlier = self.requires[index].copy()
            is_earlier[self.coding_sources[index][has_sources].argmax(axis=1)] = True
            self._blocks_by_sources[key] = self._block_indices[index, self._choose_coding(index, is_earlier)]
        return self._blocks_by_sources[key]

    def list_blocks(self, mask: Mask) -> set[int]:
        blocks = set(np.flatnonzero(mask).tolist()) - self.coding_sources.keys()
        return blocks | {self.find_block(i, sources @ mask) for i, sources in self.coding_sources.items() if mask[i]}

    def list_columns(self, blocks: list[int]) -> Integers:
        return np.array(self.design.get_column_indices([self.design.exogenous[block] for block in blocks]), np.int64)

    def build_formula(self, mask: Mask) -> Formula:
        """Return the formula of the model `mask`, as parsing its text would give it."""
        terms = [term for term, is_selected in zip(self.terms, mask) if is_selected]
        outcome, rhs, effects, *_ = split_parts(parse(self.formula.text))
        offsets = dict.fromkeys(node for node in rhs.walk() if node.is_call("offset") and self.formula.offset)
        parts = [*([] if self.has_constant else ["0"]), *map(format_term, terms), *(node.text for node in offsets)]
        text = f"{outcome.text} ~ {' + '.join(parts) or '1'}{f' | {effects.text}' if effects else ''}"
        order: dict[Node, int] = {}
        for node in (node for term in terms for node in list_written_variables(term)):
            order.setdefault(node, len(order))
        terms = [
            term if any(node.is_call("i") for node in term) else tuple(sorted(term, key=order.__getitem__))
            for term in terms
        ]
        return replace(self.formula, text=text, terms=tuple(terms))

    def _choose_coding(self, index: int, is_earlier: Mask) -> Coding:
        terms = [*(self.terms[other] for other in np.flatnonzero(is_earlier[:index])), self.terms[index]]
        return _get_coding(choose_codings(terms, self.design.variables, self.has_constant)[-1])

    def _register_codings(self, index: int) -> None:
        term, components = self.terms[index], self.design.exogenous[index].components
        narrowest, widest = _get_coding(components), self._choose_coding(index, self.requires[index])
        if narrowest == widest:
            return
        self._block_indices[index, narrowest] = index
        for coding in product(*(sorted({*flags}) for flags in zip(narrowest, widest))):
            next_block = len(self.terms) + len(self._block_indices) - len(self.coding_sources) - 1
            self._block_indices.setdefault((index, coding), next_block)
        # An earlier term matters by the margins that it spans, and by whether it spans the constant.
        main_effect = next((node,) for node, item in zip(term, components) if isinstance(item, FactorCoding))
        classes: dict[tuple[Coding, Coding], Mask] = {}
        for other, earlier in enumerate(self.terms[:index]):
            margins = _get_coding(choose_codings([earlier, term], self.design.variables, True)[-1])
            constant = _get_coding(choose_codings([earlier, main_effect], self.design.variables, self.has_constant)[-1])
            classes.setdefault((margins, constant), np.zeros(len(self.terms), bool))[other] = True
        self.coding_sources[index] = np.array(list(classes.values()))

    def _append_blocks(self, design: Design) -> Design:
        blocks, names = list(design.exogenous), list(design.names[:-1])
        for (index, coding), block in self._block_indices.items():
            if block != index:
                components = tuple(
                    replace(component, is_full=is_full) if isinstance(component, FactorCoding) else component
                    for component, is_full in zip(blocks[index].components, coding)
                )
                blocks.append(TermColumns(self.terms[index], components, len(names), count_columns(components), False))
                names += blocks[-1].get_names()
        return replace(
            design,
            exogenous=tuple(blocks),
            outcome=replace(design.outcome, start=len(names)),
            names=(*names, design.names[-1]),
            centers=np.insert(design.centers, -1, np.zeros(len(names) + 1 - design.width)),
            is_tiled=False,
        )


def _get_coding(components: tuple[TermComponent, ...]) -> Coding:
    return tuple(isinstance(component, FactorCoding) and component.is_full for component in components)


def _find_requirements(terms: tuple[Term, ...]) -> Mask:
    variable_sets = list(map(frozenset, terms))
    requires = np.zeros((len(terms), len(terms)), bool)
    for index, variables in enumerate(variable_sets):
        if len(variables) > 1:
            requires[index] = [other < variables for other in variable_sets]
    return requires
