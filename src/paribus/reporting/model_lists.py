"""Text that identifies the models of a list: their subgroups, their failures, and the notes that they share."""

from collections.abc import Callable, Iterable, Sequence

from paribus.formatting.lists import format_list
from paribus.messages import Message
from paribus.models.many.collection import FailedModel, FitCollection
from paribus.models.result import FitResult
from paribus.models.statistics import FitStatistics

MAX_LISTED_ITEMS = 10


def get_subgroup_label(fit: FitStatistics | None) -> str:
    """Return the level of `by` that `fit` was fitted on, such as ``region = West``, or an empty string."""
    return "" if fit is None else fit.sample_summary.subgroup


def list_model_names(fits: Sequence[FitResult]) -> list[str]:
    """Return the names that the models have in a hypothesis."""
    return [f"m{number}" for number in range(1, len(fits) + 1)]


def format_failed_level[R: FitResult](fits: FitCollection[R], failure: FailedModel) -> str:
    subgroup = fits[0].solution.sample.specification.subgroup
    assert subgroup is not None
    values = failure.level if isinstance(failure.level, tuple) else (failure.level,)
    return ", ".join(f"{name} = {value}" for name, value in zip(subgroup.values, values))


def describe_failures[R: FitResult](fits: FitCollection[R], max_count: int | None = MAX_LISTED_ITEMS) -> list[str]:
    """Return a sentence for each distinct level and error in `fits.failed`, and count those past `max_count`."""
    formulas: dict[tuple[str, Message], list[str]] = {}
    for failure in fits.failed:
        formulas.setdefault((format_failed_level(fits, failure), failure.error.message), []).append(failure.formula)
    sentences: list[str] = [
        Message(f"Not fitted with {level} ({format_list(group, 2)}):", message)
        for (level, message), group in formulas.items()
    ]
    return _truncate(sentences, max_count, "{:,} more failures are not shown. `failed` has them all.")


def collect_model_notes(
    fits: Sequence[FitResult], get_notes: Callable[[FitResult], Iterable[str]], noun: str = "notes"
) -> list[str]:
    """Return the notes of the models, most frequent first. Each follows its models' names, unless all have it."""
    names_by_note: dict[str, list[str]] = {}
    for fit, name in zip(fits, list_model_names(fits)):
        for note in get_notes(fit):
            names_by_note.setdefault(note, []).append(name)
    notes = [
        note if len(names) == len(fits) else Message(f"{format_list(names)}:", note)
        for note, names in sorted(names_by_note.items(), key=lambda item: -len(item[1]))
    ]
    return _truncate(notes, MAX_LISTED_ITEMS, f"{{:,}} more {noun} of single models are not shown.")


def _truncate(items: list[str], max_count: int | None, template: str) -> list[str]:
    if max_count is None or len(items) <= max_count + 1:
        return items
    return [*items[:max_count], template.format(len(items) - max_count)]
