"""Describe why each omitted term was omitted."""

from collections.abc import Mapping

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design
from paribus.design.matrix.terms import FactorCoding
from paribus.numerics.fixed_effects.solver import FixedEffectSolver

# A column takes part in a dependency if its contribution exceeds this share of the omitted column's norm.
_NEGLIGIBLE_SHARE = 1e-7
_MAX_TERMS_SHOWN = 8


def describe_omitted_terms(
    design: Design, dependencies: Mapping[int, Floats], column_norms: Floats, solver: FixedEffectSolver | None
) -> dict[str, str]:
    """Map each omitted term to its cause.

    `dependencies` maps each aliased column to the combination of centered and demeaned columns that is zero.
    """
    reasons = {}
    for term in (*design.terms, *design.instruments):
        if not term.width:
            factor = next(part.factor for part in term.components if isinstance(part, FactorCoding) and not part.width)
            reasons[term.label] = f"{factor.label} is {factor.levels[0]} on every row"
        for index in filter(dependencies.__contains__, term.column_indices):
            # An endogenous column that the instruments fit exactly is still a regressor.
            if term not in design.endogenous or not _uses_instruments(design, dependencies[index], column_norms):
                reasons[design.names[index]] = _describe(design, index, dependencies[index], column_norms, solver)
    return reasons


def _uses_instruments(design: Design, dependency: Floats, column_norms: Floats) -> bool:
    contributions = np.abs(dependency) * column_norms
    largest = contributions[design.get_column_indices(design.instruments)].max(initial=0)
    return bool(largest > _NEGLIGIBLE_SHARE * contributions.max())


def _describe(
    design: Design, index: int, dependency: Floats, column_norms: Floats, solver: FixedEffectSolver | None
) -> str:
    name, contributions = design.names[index], np.abs(dependency) * column_norms
    involved = np.flatnonzero(contributions > _NEGLIGIBLE_SHARE * contributions[index])
    addends = [(-float(dependency[j]), design.names[j]) for j in involved if j not in (index, design.constant_index)]
    has_other_terms = bool(addends)
    if solver is None:
        constant_norm, constants = column_norms[design.constant_index], [-dependency[design.constant_index]]
    elif effects := " + ".join(_find_involved_effects(design, solver, dependency, contributions.max())):
        return f"{name} = {_format_sum(addends)} + effects of {effects}" if addends else f"absorbed by {effects}"
    else:
        constant_norm = np.sqrt(solver.components[0].squared_norms.sum())
        tables = (projection.tables[0] for projection in design.projections)
        constants = [(table @ dependency)[0] for table in tables if table is not None]
    offsets = np.append(design.centers * dependency, constants)
    if abs(offsets.sum()) > 1e-11 * np.abs(offsets).sum() + _NEGLIGIBLE_SHARE * contributions.max() / constant_norm:
        addends.insert(0, (float(offsets.sum()), ""))
    return f"{name} = {_format_sum(addends)}" if has_other_terms else f"{name} is {_format_sum(addends)} on every row"


def _find_involved_effects(design: Design, solver: FixedEffectSolver, dependency: Floats, scale: float) -> list[str]:
    tables = [(projection.name, table) for projection in design.projections for table in projection.tables]
    names = []
    for component, (name, table) in zip(solver.components, tables):
        if table is not None:
            effects = table @ dependency
            if component.values is None:
                effects -= np.average(effects, weights=component.squared_norms)
            if component.squared_norms @ effects**2 > (1e-6 * scale) ** 2 > 0:
                names.append(name)
    return list(dict.fromkeys(names))


def _format_sum(addends: list[tuple[float, str]]) -> str:
    """Format pairs of a multiplier and a name, which is empty for a constant."""
    text = ""
    for multiplier, name in addends[:_MAX_TERMS_SHOWN]:
        magnitude = f"{abs(multiplier):.6g}"
        product = magnitude if not name else name if magnitude == "1" else f"{magnitude}*{name}"
        text += f" {'-' if multiplier < 0 else '+'} {product}"
    suffix = f" ... ({len(addends) - _MAX_TERMS_SHOWN:,} more)" if len(addends) > _MAX_TERMS_SHOWN else ""
    return ("-" + text[3:] if text.startswith(" -") else text[3:] or "0") + suffix
