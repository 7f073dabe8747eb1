"""Group the fits of a table by their sample."""

from collections.abc import Sequence

from paribus.inference.samples import has_same_rows, is_same_sample
from paribus.reporting.model_lists import get_subgroup_label
from paribus.reporting.tables.columns import Column


def assign_sample_indices(columns: Sequence[Column]) -> list[int | None]:
    """Return a zero-based index for each model, which is equal for models on the same observations."""
    representatives: list[Column] = []
    indices: list[int | None] = []
    for column in columns:
        if column.model is None:
            indices.append(None)
            continue
        matches = (index for index, other in enumerate(representatives) if _share_sample(other, column))
        indices.append(next(matches, len(representatives)))
        if indices[-1] == len(representatives):
            representatives.append(column)
    return indices


def _share_sample(lhs: Column, rhs: Column) -> bool:
    assert lhs.model and rhs.model
    if get_subgroup_label(lhs.fit) != get_subgroup_label(rhs.fit):
        return False
    if lhs.fit and rhs.fit:
        return is_same_sample(lhs.fit, rhs.fit)
    return has_same_rows(lhs.model.sample_summary, rhs.model.sample_summary, (lhs.sample, rhs.sample))


def has_unlabeled_samples(sample_indices: Sequence[int | None], subgroups: Sequence[str]) -> bool:
    """Return whether two fits with the same label in `subgroups` have different samples."""
    pairs = {(subgroup, index) for subgroup, index in zip(subgroups, sample_indices) if index is not None}
    return len(pairs) > len({subgroup for subgroup, _ in pairs})
