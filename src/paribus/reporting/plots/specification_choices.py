"""The modeling choices that differ between fits, as the grid of a specification curve shows them."""

from collections.abc import Sequence

from paribus.models.result import FitResult
from paribus.reporting.tables.contents import get_covariance_name

_MAX_CATEGORY_ROWS = 30


def build_choice_grid(
    fits: Sequence[FitResult], terms: Sequence[str]
) -> tuple[dict[str, dict[str, list[int]]], dict[str, int]]:
    """Return the indices of the fits that make each choice, by category, and each category's count of hidden choices.

    `terms` has the plotted coefficient of each fit, which is not a control. A choice that all fits make is left out.
    If a category has too many choices, the rare ones are hidden.
    """
    members: dict[str, dict[str, list[int]]] = {}
    for index, (fit, term) in enumerate(zip(fits, terms)):
        for category, choices in _list_choices(fit, term).items():
            indices_by_choice = members.setdefault(category, {})
            for choice in choices:
                indices_by_choice.setdefault(choice, []).append(index)
    grid, hidden_counts = {}, {}
    for category, indices_by_choice in members.items():
        varying = [choice for choice, indices in indices_by_choice.items() if len(indices) < len(fits)]
        if len(varying) > _MAX_CATEGORY_ROWS:
            # Ties are all hidden, since a subset of equally frequent choices would be arbitrary.
            counts = sorted((len(indices_by_choice[choice]) for choice in varying), reverse=True)
            visible = [choice for choice in varying if len(indices_by_choice[choice]) > counts[_MAX_CATEGORY_ROWS]]
            hidden_counts[category], varying = len(varying) - len(visible), visible
        if varying:
            grid[category] = {choice: indices_by_choice[choice] for choice in varying}
    return grid, hidden_counts


def _list_choices(fit: FitResult, term: str) -> dict[str, list[str]]:
    design, specification = fit.solution.design, fit.solution.sample.specification
    where, subgroup, offset = specification.where, specification.subgroup, design.formula.offset
    controls = [item.label for item in design.exogenous if term not in item.get_names()]
    controls += [] if offset is None else [f"offset({offset.label})"]
    clusters = ", ".join(fit.covariance.specification.cluster_names)
    levels = [] if subgroup is None else [subgroup.label]
    if subgroup is not None and len(subgroup.values) > 1:
        levels = [f"{name} = {value}" for name, value in subgroup.values.items()]
    return {
        "Outcome": [fit.outcome],
        "Controls": controls + ([] if fit.solution.has_constant else ["no constant"]),
        "Fixed effects": [effect.name for effect in design.formula.effects],
        "Instrumented": [item.label for item in design.endogenous],
        "Instruments": [item.label for item in design.instruments],
        "Subgroup": levels,
        "Subsample": [] if where is None else [getattr(where, "text", str(where))],
        "Weights": [node.label for node in (specification.weights, specification.counts) if node is not None],
        "Estimator": [fit.method.short_name],
        "Standard errors": [get_covariance_name(fit) + (f" by {clusters}" if clusters else "")],
    }
