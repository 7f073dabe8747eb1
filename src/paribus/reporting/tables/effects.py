"""Which fixed effects each model of a table includes, whether absorbed or written as dummies."""

from collections.abc import Mapping, Sequence

from paribus.design.matrix.design import Design
from paribus.design.matrix.terms import FactorCoding
from paribus.formatting.markup import fill_template
from paribus.formatting.table import Row
from paribus.formula.node import Node

# The grouping variables, and the variable whose slope varies by group (None for intercepts).
EffectKey = tuple[frozenset[Node], Node | None]


def build_effect_rows(designs: Sequence[Design | None], rename: Mapping[str, str]) -> list[Row]:
    """Return a Yes/No row for each effect that any model absorbs. Effects of `a:b` include `a` and `b`."""
    spellings: dict[EffectKey, list[str]] = {}
    for design in filter(None, designs):
        for key, name in get_effect_names(design):
            spellings.setdefault(key, []).append(name)
    included = [
        set() if design is None else {key for key, _ in get_effect_names(design)} | _find_dummy_effects(design)
        for design in designs
    ]
    rows = []
    for (groups, slope), names in spellings.items():
        label = next((rename[name] for name in names if name in rename), names[0])
        flags = (
            any(groups <= other_groups and slope == other_slope for other_groups, other_slope in keys)
            for keys in included
        )
        cells = ["" if design is None else "Yes" if flag else "No" for design, flag in zip(designs, flags)]
        rows.append(Row(fill_template("{} effects", label), cells))
    return rows


def get_effect_names(design: Design) -> list[tuple[EffectKey, str]]:
    """Return the absorbed effects, with `firm[year]` split into its intercepts `firm` and its slopes `firm[year]`."""
    names: list[tuple[EffectKey, str]] = []
    for effect in design.formula.effects:
        groups = frozenset(effect.key)
        base = ":".join(node.label for node in effect.key) if effect.slopes else effect.name
        names.append(((groups, None), base))
        for slope in effect.slopes:
            names.append(((groups, slope), effect.name if len(effect.slopes) == 1 else f"{base}[{slope.label}]"))
    return names


def _find_dummy_effects(design: Design) -> set[EffectKey]:
    keys: set[EffectKey] = set()
    for term in design.exogenous:
        groups = frozenset(
            coding.factor.grouping.key[0] for coding in term.components if isinstance(coding, FactorCoding)
        )
        slopes = [node for node, coding in zip(term.term, term.components) if not isinstance(coding, FactorCoding)]
        # Beside a constant, a main effect can exclude one level and still have the span of the absorbed effect.
        first, *others = term.components
        lacks_one_level = isinstance(first, FactorCoding) and not others and len(first.factor.excluded) == 1
        if groups and len(slopes) <= 1 and (lacks_one_level or not term.has_excluded_levels):
            keys.add((groups, slopes[0] if slopes else None))
    return keys
