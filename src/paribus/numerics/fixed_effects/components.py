"""An effect as components with one column per level: its dummies, then the dummies times each slope."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.numerics.decomposition import COLLINEARITY_TOLERANCE
from paribus.numerics.factorization import Factorization, factorize_codes, factorize_integers
from paribus.numerics.scatter_gather import MAX_NUMPY_ROWS, multiply_optional, subtract_by_level, sum_by_level


@dataclass(frozen=True, eq=False)
class Effect:
    """An effect on rows in memory: (n,) `codes` in [0, size), and (n,) varying `slopes`. Levels may be empty."""

    codes: Codes
    level_count: int
    slopes: tuple[Floats, ...]

    @property
    def width(self) -> int:
        return self.level_count * (1 + len(self.slopes))

    def take(self, rows: np.ndarray) -> Effect:
        return Effect(self.codes.take(rows), self.level_count, tuple(slope.take(rows) for slope in self.slopes))

    def factorize(self) -> tuple[Factorization, tuple[Floats, ...]]:
        if len(self.codes) > MAX_NUMPY_ROWS:
            return factorize_integers([self.codes]), self.slopes
        return factorize_codes(self.codes, self.level_count), self.slopes


@dataclass(frozen=True, eq=False)
class Component:
    """One set of columns of an effect.

    Attributes
    ----------
    effect : int
        The index of the effect.
    values : (cells,) or None
        Each cell's nonzero entry. It is None for dummies.
    squared_norms : (levels,)
        Weighted sums of squares, which are zero where a slope is collinear.
    """

    effect: int
    factorization: Factorization
    values: Floats | None
    squared_norms: Floats

    @property
    def inverse_squared_norms(self) -> Floats:
        return 1 / self.squared_norms if self.values is None else invert_positive(self.squared_norms)

    def multiply_values(self, factors: Floats) -> Floats:
        return factors if self.values is None else factors * self.values


@dataclass(frozen=True, eq=False)
class SlopeBasis:
    """The Gram-Schmidt steps that make an effect's slopes orthogonal within each level, to the constant too.

    Attributes
    ----------
    steps : tuple
        For each slope, pairs of an earlier component (0 is the constant) and its (levels, 1) multiples to subtract.
    """

    steps: tuple[tuple[tuple[int, Floats], ...], ...] = ()

    def evaluate(self, codes: Codes, slopes: Sequence[Floats]) -> list[Floats | None]:
        """Return the values of each component, for rows with these `codes` and `slopes`."""
        values: list[Floats | None] = [None]
        for slope, steps in zip(slopes, self.steps):
            column = np.array(slope)
            for earlier, multiples in steps:
                _subtract_multiples(column, codes, multiples, values[earlier])
            values.append(column)
        return values


def build_components(
    effect: int, factorization: Factorization, slopes: Sequence[Floats], weights: Floats | None
) -> tuple[list[Component], SlopeBasis]:
    """Return the orthogonal components of the effect with index `effect`, and the basis that generates them."""

    def sum_products(*factors: Floats | None) -> Floats:
        values = multiply_optional(weights, *factors)
        return (
            factorization.counts.astype(float)
            if values is None
            else sum_by_level(factorization.codes, factorization.level_count, values)
        )

    components, all_steps = [Component(effect, factorization, None, sum_products())], []
    for slope in slopes:
        # Subtracting the level's first value avoids cancellation in a calendar year or a timestamp.
        origin = slope[factorization.first_rows]
        column, steps = np.array(slope), [(0, origin[:, None])]
        _subtract_multiples(column, factorization.codes, origin[:, None], None)
        for earlier in [*range(len(components))] * (1 if len(components) == 1 else 2):
            component = components[earlier]
            multiples = (sum_products(column, component.values) * component.inverse_squared_norms)[:, None]
            _subtract_multiples(column, factorization.codes, multiples, component.values)
            steps.append((earlier, multiples))
        squared_norms = sum_products(column, column)
        squared_norms[squared_norms <= COLLINEARITY_TOLERANCE**2 * sum_products(slope, slope)] = 0
        components.append(Component(effect, factorization, column, squared_norms))
        all_steps.append(tuple(steps))
    return components, SlopeBasis(tuple(all_steps))


def _subtract_multiples(column: Floats, codes: Codes, multiples: Floats, values: Floats | None) -> None:
    if len(codes) > MAX_NUMPY_ROWS:
        subtract_by_level(column[None], codes, multiples, values)
    else:
        column -= multiples.take(codes) * (1.0 if values is None else values)


def invert_positive(values: Floats) -> Floats:
    """Return the reciprocal of each positive value, and zero for the others."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
