"""Stepwise search in both directions from the full model, on a QR factorization that each step updates."""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import qr_delete, solve_triangular
from scipy.linalg.lapack import dtrtri

from paribus.arrays import Floats, Integers, Mask
from paribus.runtime.progress import show_progress
from paribus.selection.subsets.candidates import Candidates
from paribus.selection.subsets.problem import Criterion, SubsetProblem

_NO_COLUMNS = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Moves:
    """The columns that each of several changes to a model removes and adds.

    `removals` and `additions` group by width those that do only one of the two, as (indices, (moves, width) columns).
    """

    changes: list[tuple[Integers, Integers]]
    removals: list[tuple[Integers, Integers]]
    additions: list[tuple[Integers, Integers]]

    @classmethod
    def from_changes(cls, changes: list[tuple[Integers, Integers]]) -> Moves:
        groups: tuple[dict[int, list[int]], ...] = defaultdict(list), defaultdict(list)
        for index, (removed, added) in enumerate(changes):
            if bool(len(removed)) != bool(len(added)):
                groups[bool(len(added))][len(removed) + len(added)].append(index)
        removals, additions = (
            [(np.array(indices), np.array([changes[index][side] for index in indices])) for indices in group.values()]
            for side, group in enumerate(groups)
        )
        return cls(changes, removals, additions)


class SubsetFactorization:
    """A problem's training matrix, rotated so that the columns `independent` are upper triangular.

    The model's other columns are `aliased`.
    """

    def __init__(self, problem: SubsetProblem) -> None:
        self._matrix, self._held_out, self._thresholds = problem.training.copy(), problem.held_out, problem.thresholds
        self.independent: list[int] = []
        self.aliased: list[int] = []

    def with_change(self, removed: Integers, added: Integers) -> Self:
        changed, excluded = copy(self), set(removed.tolist())
        changed._matrix, changed.independent, changed.aliased = self._matrix.copy(), self.independent.copy(), []
        for column in [column for column in reversed(self.independent) if column in excluded]:
            changed._remove_column(column)
        for column in [*(column for column in self.aliased if column not in excluded), *added.tolist()]:
            changed._add_column(column)
        return changed

    def _remove_column(self, column: int) -> None:
        start, stop = self.independent.index(column), len(self.independent)
        is_other = np.ones(self._matrix.shape[1], bool)
        is_other[self.independent] = False
        columns = np.concatenate([self.independent[start:], np.flatnonzero(is_other), [column]])
        block = self._matrix[start:stop].take(columns, 1)
        rotated = qr_delete(np.eye(stop - start), block, 0, which="col", overwrite_qr=True, check_finite=False)[1]
        self._matrix[start:stop, columns[1:]] = rotated
        del self.independent[start]

    def _add_column(self, column: int) -> None:
        residuals = self._matrix[len(self.independent) :]
        reflector = residuals[:, column].copy()
        if (norm := np.linalg.norm(reflector)) <= self._thresholds[column]:
            self.aliased.append(column)
            return
        reflector[0] += np.copysign(norm, reflector[0])
        reflector /= np.linalg.norm(reflector)
        residuals -= np.outer(2 * reflector, reflector @ residuals)
        residuals[1:, column] = 0
        self.independent.append(column)

    def compute_rss(self) -> float:
        """Return the sum of squared errors, on the held-out rows if there are any."""
        rank = len(self.independent)
        errors = self._matrix[rank:, -1]
        if self._held_out is not None:
            coefficients = solve_triangular(self._matrix[:rank, self.independent], self._matrix[:rank, -1])
            errors = self._held_out[:, -1] - self._held_out[:, self.independent] @ coefficients
        return float(errors @ errors)

    def evaluate_moves(self, moves: Moves) -> tuple[Floats, Floats]:
        """Return `compute_rss` and the rank after each move. One that involves collinear columns is made on a copy."""
        rank = len(self.independent)
        rss, ranks = np.full(len(moves.changes), np.nan), np.zeros(len(moves.changes))
        inverse = dtrtri(self._matrix[:rank, self.independent])[0] if rank else np.zeros((0, 0))
        for indices, values, new_rank in (
            *self._evaluate_removals(moves, inverse),
            *self._evaluate_additions(moves, inverse),
        ):
            rss[indices], ranks[indices] = values, new_rank
        for index in np.flatnonzero(np.isnan(rss)):
            changed = self.with_change(*moves.changes[index])
            rss[index], ranks[index] = changed.compute_rss(), len(changed.independent)
        return rss, ranks

    def _evaluate_removals(self, moves: Moves, inverse: Floats) -> Iterator[tuple[Integers, Floats, int]]:
        """A row of the inverse factor is the direction that its column alone spans."""
        matrix, rank = self._matrix, len(self.independent)
        alias_residuals = np.abs(inverse @ matrix[:rank, self.aliased]) / np.linalg.norm(inverse, axis=1)[:, None]
        is_replaceable = (alias_residuals > self._thresholds[self.aliased]).any(axis=1)
        positions = np.full(matrix.shape[1], -1)
        positions[self.independent] = np.where(is_replaceable, -1, np.arange(rank))
        for indices, columns in moves.removals:
            if not (is_regular := (positions[columns] >= 0).all(axis=1)).any():
                continue
            directions = np.linalg.qr(inverse[positions[columns[is_regular]]].mT).Q
            lost = np.matvec(directions, np.vecmat(matrix[:rank, -1], directions))
            if self._held_out is None:
                rss = self.compute_rss() + np.vecdot(lost, lost)
            else:
                coefficients = (matrix[:rank, -1] - lost) @ inverse.T
                errors = self._held_out[:, -1] - coefficients @ self._held_out[:, self.independent].T
                rss = np.vecdot(errors, errors)
            yield indices[is_regular], rss, rank - columns.shape[1]

    def _evaluate_additions(self, moves: Moves, inverse: Floats) -> Iterator[tuple[Integers, Floats, int]]:
        """The outcome's residual is regressed on the residuals of the new columns."""
        matrix, rank = self._matrix, len(self.independent)
        for indices, columns in moves.additions:
            if (width := columns.shape[1]) >= len(matrix) - rank:
                continue
            with_outcome = np.column_stack([columns, np.full(len(columns), -1)])
            factors = np.linalg.qr(matrix[rank:].T[with_outcome].mT, mode="r")
            is_regular = (np.abs(np.linalg.diagonal(factors)[:, :-1]) > self._thresholds[columns]).all(axis=1)
            factors, with_outcome = factors[is_regular], with_outcome[is_regular]
            errors = factors[:, -1, -1:]
            if self._held_out is not None:
                slopes = np.linalg.solve(factors[:, :-1, :-1], factors[:, :-1, -1:])[..., 0]
                combinations = np.column_stack([-slopes, np.ones(len(slopes))])
                coefficients = np.vecmat(combinations, matrix[:rank].T[with_outcome]) @ inverse.T
                errors = np.vecmat(combinations, self._held_out.T[with_outcome])
                errors -= coefficients @ self._held_out[:, self.independent].T
            yield indices[is_regular], np.vecdot(errors, errors), rank + width


def search_stepwise(
    candidates: Candidates, full: SubsetProblem, folds: list[SubsetProblem], criterion: Criterion
) -> list[tuple[Mask, float]]:
    """Return each model on the path with its score, which comes from the `folds` if there are any.

    As in R's `step`, a term that adds no rank leaves first, the last such term before the others.
    """
    mask = np.ones(len(candidates.terms), bool)
    columns = np.array(candidates.design.get_column_indices(candidates.design.exogenous[: len(mask)], intercept=True))
    states = [SubsetFactorization(problem).with_change(_NO_COLUMNS, columns) for problem in (full, *folds)]
    scored = slice(bool(folds), None)
    path: list[tuple[Mask, float]] = []
    visited: set[bytes] = set()
    with show_progress("Stepwise selection", len(mask), "steps") as advance:
        while mask.tobytes() not in visited:  # Tied scores could otherwise lead in a cycle.
            visited.add(mask.tobytes())
            rank, rss = len(states[0].independent), sum(state.compute_rss() for state in states[scored])
            path.append((mask, score := float(criterion.compute_scores(np.array(rss), np.array(rank)))))
            terms = np.flatnonzero(candidates.find_movable(mask))
            moves = Moves.from_changes(_list_changes(candidates, mask, terms))
            results = [state.evaluate_moves(moves) for state in states]
            ranks, is_removal = results[0][1], mask[terms]
            scores = criterion.compute_scores(np.sum([values for values, _ in results[scored]], axis=0), ranks)
            # A tie goes to the smaller model.
            is_better = np.where(is_removal, 1, -1) * criterion.tolerance > scores - score
            if (is_redundant := is_better & (ranks == rank) & (scores > score - criterion.tolerance)).any():
                best = np.flatnonzero(is_redundant)[-1]
            elif is_better.any():
                best = np.argmax(is_better & (scores <= scores[is_better].min() + criterion.tolerance))
            else:
                break
            states, mask = (
                [state.with_change(*moves.changes[best]) for state in states],
                _toggle_term(mask, terms[best]),
            )
            advance(1)
    return path


def _toggle_term(mask: Mask, index: int) -> Mask:
    changed = mask.copy()
    changed[index] ^= True
    return changed


def _list_changes(candidates: Candidates, mask: Mask, terms: Integers) -> list[tuple[Integers, Integers]]:
    blocks, changes = candidates.list_blocks(mask), []
    for index in terms.tolist():
        if candidates.coding_sources:
            other = candidates.list_blocks(_toggle_term(mask, index))
            removed, added = sorted(blocks - other), sorted(other - blocks)
        else:
            removed, added = ([index], []) if mask[index] else ([], [index])
        changes.append((candidates.list_columns(removed), candidates.list_columns(added)))
    return changes
