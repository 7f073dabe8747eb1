"""Exhaustive search, down a binary tree whose levels are the blocks of columns.

A node holds the triangular factor of the residuals of the undecided columns. Including a block takes a corner of it,
and excluding one takes a few rotations. Most nodes are near the leaves, where the factor is tiny, so a subset costs a
constant time on average. The nodes of a level are processed together, as the last axis of each array.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paribus.arrays import Floats, Integers, Mask
from paribus.errors import EstimationError
from paribus.messages import Argument, Message
from paribus.runtime import limits
from paribus.runtime.progress import show_progress
from paribus.selection.subsets.candidates import Candidates
from paribus.selection.subsets.problem import Criterion, SubsetProblem

_MAX_BATCH_VALUES = 2**16
# Rotating all matrices at once is faster than LAPACK on each, if they are many and small.
_MIN_ROTATED_MATRICES, _MAX_ROTATED_SIZE = 128, 32
_MAX_BLOCKS = 62
_LIMIT_FIX = Message(t"Use {Argument('method', 'stepwise')}, or fewer terms, or name some in {Argument('keep')}.")


@dataclass(frozen=True, eq=False)
class SubsetTree:
    """Every valid model, in the order of the tree's leaves.

    Attributes
    ----------
    free_terms : (f,)
        The terms that are not kept.
    subsets : (models,)
        Bit f - 1 - j is set if the model has free term j.
    columns : (m,)
        The `fixed_width` columns that every model has, those of each level, and the outcome.
    prefixes : list of arrays
        The sorted nodes at each depth, with a bit for each level above.
    """

    free_terms: Integers
    subsets: Integers
    columns: Integers
    fixed_width: int
    widths: list[int]
    prefixes: list[Integers]


def build_subset_tree(candidates: Candidates, fold_count: int) -> SubsetTree:
    """Enumerate the models, or refuse if they are past the limits. It makes no pass over the data."""
    design, sources = candidates.design, candidates.coding_sources
    free_terms = np.flatnonzero(~candidates.is_kept)
    fixed_blocks = [index for index in np.flatnonzero(candidates.is_kept).tolist() if index not in sources]
    # The widest blocks are decided first, where the tree has few nodes.
    blocks = sorted(set(range(len(design.exogenous))) - set(fixed_blocks), key=lambda i: -design.exogenous[i].width)
    if len(free_terms) > limits.MAX_EXHAUSTIVE_TERMS or len(blocks) > _MAX_BLOCKS:
        raise EstimationError(
            f"An exhaustive search takes at most {limits.MAX_EXHAUSTIVE_TERMS} terms, and {_MAX_BLOCKS} codings of "
            f"them; this formula has {len(free_terms):,} terms and {len(blocks):,} codings.",
            _LIMIT_FIX,
        )
    term_bits, block_bits = np.zeros(len(candidates.terms), np.int64), np.zeros(len(design.exogenous), np.int64)
    term_bits[free_terms], block_bits[blocks] = _list_bits(len(free_terms)), _list_bits(len(blocks))
    subsets = np.arange(0 if candidates.has_constant or candidates.is_kept.any() else 1, 2 ** len(free_terms))
    for index in free_terms.tolist():
        if required := term_bits @ candidates.requires[index]:
            subsets = subsets[(subsets & term_bits[index] == 0) | (subsets & required == required)]

    def find_models_with(terms: Mask) -> Mask:
        return (subsets & (term_bits @ terms) != 0) | (terms & candidates.is_kept).any()

    leaves = np.zeros(len(subsets), np.int64)
    for index in (index for index in range(len(term_bits)) if index not in fixed_blocks):
        has_term = find_models_with(np.arange(len(term_bits)) == index)
        if index not in sources:
            leaves |= has_term * block_bits[index]
            continue
        bits = _list_bits(len(sources[index]))
        patterns = np.sum([bit * find_models_with(terms)[has_term] for bit, terms in zip(bits, sources[index])], axis=0)
        patterns, inverse = np.unique(patterns, return_inverse=True)
        leaves[has_term] |= block_bits[[candidates.find_block(index, code & bits != 0) for code in patterns]][inverse]
    order = np.argsort(leaves, kind="stable")
    prefixes = [leaves[order]]
    for _ in blocks:
        parents = prefixes[0] >> 1
        prefixes.insert(0, parents[np.diff(parents, prepend=-1) > 0])
    widths = [design.exogenous[block].width for block in blocks]
    sizes = 1 + np.cumsum(widths[::-1])[::-1]
    flop_count = max(1, 3 * fold_count) * sum(
        3.0 * len(nodes) * width * size**2 for nodes, width, size in zip(prefixes, widths, sizes)
    )
    if flop_count > limits.MAX_EXHAUSTIVE_FLOPS:
        raise EstimationError(
            f"An exhaustive search of these {len(subsets):,} models takes {flop_count:.1e} multiplications, over the "
            f"limit of {limits.MAX_EXHAUSTIVE_FLOPS:.1e}.",
            _LIMIT_FIX,
        )
    columns = design.get_column_indices([design.exogenous[block] for block in fixed_blocks + blocks], intercept=True)
    fixed_width = len(columns) - sum(widths)
    return SubsetTree(free_terms, subsets[order], np.array([*columns, -1]), fixed_width, widths, prefixes)


def _list_bits(count: int) -> Integers:
    return 1 << np.arange(count, dtype=np.int64)[::-1]


def search_exhaustively(
    candidates: Candidates, tree: SubsetTree, problems: list[SubsetProblem], criterion: Criterion
) -> list[tuple[Mask, float]]:
    """Return the best model with each number of terms, and its score. A tie goes to the earlier terms."""
    rss, ranks = np.zeros(len(tree.subsets)), np.zeros(len(tree.subsets))
    with show_progress("Exhaustive selection", len(rss) * len(problems), "fits") as advance:
        for problem in problems:
            _TreeWalker(tree, problem, rss, ranks, advance).visit_root()
    scores, sizes, best_models = criterion.compute_scores(rss, ranks), np.bitwise_count(tree.subsets), []
    for size in np.flatnonzero(np.bincount(sizes)):
        indices = np.flatnonzero(sizes == size)
        tied = indices[scores[indices] <= scores[indices].min() + criterion.tolerance]
        best, mask = tied[tree.subsets[tied].argmax()], candidates.is_kept.copy()
        mask[tree.free_terms] = tree.subsets[best] & _list_bits(len(tree.free_terms)) != 0
        best_models.append((mask, float(scores[best])))
    return best_models


@dataclass(frozen=True, eq=False)
class _Nodes:
    """The (m, m, nodes) factors of the residuals on the training and any held-out rows, and the (nodes,) ranks."""

    factors: list[Floats]
    ranks: Floats

    def take(self, indices: Integers) -> _Nodes:
        if len(indices) == len(self.ranks):
            return self
        return _Nodes([factor.take(indices, 2) for factor in self.factors], self.ranks[indices])

    def exclude_columns(self, width: int) -> _Nodes:
        return _Nodes([_triangularize(factor[:, width:].copy()) for factor in self.factors], self.ranks)

    def include_columns(self, thresholds: Floats) -> _Nodes:
        """Regress the other columns on the first few, apart from any whose pivot is within its threshold."""
        training, ranks, held_out = self.factors[0], self.ranks, [factor.copy() for factor in self.factors[1:]]
        for index, threshold in enumerate(thresholds):
            is_independent = np.abs(training[0, 0]) > threshold
            for factor in held_out:
                slopes = training[0, 1:] / np.where(is_independent, training[0, 0], np.inf)
                factor[: index + 1, index + 1 :] -= factor[: index + 1, index, None] * slopes
            if is_independent.all():
                training = training[1:, 1:]
            else:
                training = training[:, 1:].copy()
                training[0] *= ~is_independent
                training = _triangularize(training)
            ranks = ranks + is_independent
        return _Nodes([training, *(_triangularize(factor[:, len(thresholds) :]) for factor in held_out)], ranks)


def _triangularize(matrices: Floats) -> Floats:
    """Return the (m, m, batch) factors of (m + w, m, batch) `matrices` with w subdiagonals, which are overwritten."""
    row_count, size, batch_size = matrices.shape
    if batch_size < _MIN_ROTATED_MATRICES or size > _MAX_ROTATED_SIZE:
        return np.linalg.qr(matrices.transpose(2, 0, 1), mode="r").transpose(1, 2, 0)
    for column in range(size):
        upper = matrices[column, column:]
        for lower in matrices[column + 1 : column + 1 + row_count - size, column:]:
            radius = np.hypot(upper[0], lower[0])
            if column < size - 1:
                divisor = radius + (is_zero := radius == 0)
                cosine, sine = upper[0] / divisor + is_zero, lower[0] / divisor
                upper[1:], lower[1:] = cosine * upper[1:] + sine * lower[1:], cosine * lower[1:] - sine * upper[1:]
            upper[0], lower[0] = radius, 0
    return matrices[:size]


@dataclass(frozen=True, eq=False)
class _TreeWalker:
    """Adds the errors of one problem to `rss` (models,), and writes its `ranks`."""

    tree: SubsetTree
    problem: SubsetProblem
    rss: Floats
    ranks: Floats
    advance: Callable[[int], object]

    def visit_root(self) -> None:
        columns, factors = self.tree.columns, []
        for matrix in (self.problem.training, self.problem.held_out):
            if matrix is not None:
                padded = np.pad(matrix[:, columns], ((0, max(0, len(columns) - len(matrix))), (0, 0)))
                factors.append(np.linalg.qr(padded, mode="r")[..., None])
        thresholds = self.problem.thresholds[columns[: self.tree.fixed_width]]
        self._visit_nodes(0, 0, _Nodes(factors, np.zeros(1)).include_columns(thresholds))

    def _visit_nodes(self, depth: int, start: int, nodes: _Nodes) -> None:
        """Visit the subtrees of `nodes`, which are consecutive from index `start` of their depth."""
        tree, count, size = self.tree, len(nodes.ranks), len(nodes.factors[0])
        if depth == len(tree.widths):
            self.rss[start : start + count] += np.square(nodes.factors[-1][0, 0])
            self.ranks[start : start + count] = nodes.ranks
            self.advance(count)
            return
        if count > 1 and count * size**2 > _MAX_BATCH_VALUES:
            for half in np.array_split(np.arange(count), 2):
                self._visit_nodes(depth, start + half[0], nodes.take(half))
            return
        parents, width = tree.prefixes[depth][start : start + count], tree.widths[depth]
        first, stop = np.searchsorted(tree.prefixes[depth + 1], [2 * parents[0], 2 * parents[-1] + 2])
        children = tree.prefixes[depth + 1][first:stop]
        parent_indices, has_block = np.searchsorted(parents, children >> 1), children & 1 == 1
        thresholds = self.problem.thresholds[tree.columns[-size:][:width]]
        excluded = nodes.take(parent_indices[~has_block]).exclude_columns(width)
        included = nodes.take(parent_indices[has_block]).include_columns(thresholds)
        order = np.where(has_block, len(excluded.ranks) + has_block.cumsum(), (~has_block).cumsum()) - 1
        factors = [np.concatenate(pair, axis=2).take(order, 2) for pair in zip(excluded.factors, included.factors)]
        self._visit_nodes(depth + 1, first, _Nodes(factors, np.concatenate([excluded.ranks, included.ranks])[order]))
