"""The properties of a set of fixed effects that do not depend on the weights."""

from collections.abc import Sequence
from functools import cached_property, partial

from paribus.arrays import Codes, Floats
from paribus.numerics.factorization import Factorization, is_nested
from paribus.numerics.fixed_effects.schur import GroupLayout, build_group_layout, find_connected_components
from paribus.runtime.threads import map_parallel

# The levels of an effect, and its (cells,) varying slopes.
type FactorizedEffect = tuple[Factorization, Sequence[Floats]]


class EffectStructure:
    """Nesting, sort order, connected components and rank. Solvers that differ only in their weights share it.

    Components are numbered effect by effect: first the dummies, then one component for each slope.

    Attributes
    ----------
    eliminated_components : list of int
        The components of the largest effect, which is eliminated exactly.
    remaining_components : list of int
        The components in the Schur complement. A component in neither list is spanned by a finer effect.
    rank : tuple of int, or None
        The rank and a bound on its error, once a solver has recorded them.
    """

    def __init__(self, effects: Sequence[FactorizedEffect]) -> None:
        self.effects = effects
        self.rank: tuple[int, int] | None = None
        self._effect_indices = [i for i, (_, slopes) in enumerate(effects) for _ in range(1 + len(slopes))]
        retained: list[int] = []
        for i in sorted(range(len(effects)), key=lambda i: -effects[i][0].level_count * (1 + len(effects[i][1]))):
            if effects[i][1] or not any(is_nested(effects[finer][0], effects[i][0]) for finer in retained):
                retained.append(i)
        self.eliminated_components = self._list_components(retained[:1])
        self.remaining_components = self._list_components(retained[:0:-1])

    def _list_components(self, effects: list[int]) -> list[int]:
        return [j for effect in effects for j, index in enumerate(self._effect_indices) if index == effect]

    @cached_property
    def layout(self) -> GroupLayout:
        """The codes of the remaining components, sorted by level of the largest effect."""
        indices = self.eliminated_components[0], *self.remaining_components
        groups, *remaining = (self.effects[self._effect_indices[j]][0] for j in indices)
        return build_group_layout(groups, remaining)

    @cached_property
    def connected_sets(self) -> dict[int, Codes]:
        """The connected set of each level, for each index in `remaining_components` that refers to dummies."""
        indices = [
            index
            for index, j in enumerate(self.remaining_components)
            if self._effect_indices.index(self._effect_indices[j]) == j
        ]
        return dict(zip(indices, map_parallel(partial(find_connected_components, self.layout), indices)))
