"""Fit a model once for each fold, and account for the rows that get no prediction."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.shared_passes import capture_error, map_sharing_passes
from paribus.errors import EstimationError, ParibusError
from paribus.formatting.numbers import format_count
from paribus.messages import Argument, Message
from paribus.models.description import format_drop_counts
from paribus.postestimation.validation.closed_form import sum_fold_counts
from paribus.postestimation.validation.folds import Folds
from paribus.runtime import limits
from paribus.runtime.progress import show_progress


def check_refit_count(count: int) -> None:
    if count > limits.MAX_REFITS:
        raise EstimationError(
            f"This cross-validation needs {count:,} refits, over the limit of {limits.MAX_REFITS:,}.",
            t"Give a smaller number of {Argument('folds')}, such as 10.",
        )


def map_folds[R](
    refit: Callable[[int], R], folds: Folds, selected: Sequence[int]
) -> tuple[list[R], Counter[str], tuple[Message, ...]]:
    """Return `refit` of each of the `selected` folds, but for those where it fails: their row count, and a note."""
    check_refit_count(len(selected))

    def refit_or_fail(fold: int) -> R | ParibusError:
        outcome = capture_error(refit, fold)
        advance(1)
        return outcome

    with show_progress("Cross-validation", len(selected), "folds") as advance:
        outcomes = map_sharing_passes(refit_or_fail, selected, not folds.sample.in_memory)
    errors = {fold: outcome for fold, outcome in zip(selected, outcomes) if isinstance(outcome, ParibusError)}
    results = [outcome for outcome in outcomes if not isinstance(outcome, ParibusError)]
    if not errors:
        return results, Counter(), ()
    error = next(iter(errors.values()))
    if len(errors) == len(folds.tested):
        raise type(error)(Message("The model cannot be fitted on any training fold.", error.cause), error.fix)
    row_count = int(sum_fold_counts(folds, Weighting())[list(errors)].sum())
    note = Message(f"The model cannot be fitted without {format_count(len(errors), 'fold')}.", error.cause)
    return results, Counter({"failed fit": row_count}), (note,)


def count_training_only(folds: Folds) -> Counter[str]:
    """Count the rows of a first fold that is not predicted."""
    return Counter({"training only": int(sum_fold_counts(folds, Weighting())[0])} if folds.is_forward else {})


def check_predicted(count: float, dropped: Mapping[str, int], folds: Folds | None) -> None:
    """Raise an error if the `count` of held-out observations with a prediction is zero."""
    if count:
        return
    fix = Message("Use a model without the effect or factor that only the held-out rows determine.")
    if folds and folds.group:
        name = ":".join(node.label for node in folds.group)
        fix = Message(
            t"Each group of {name} is held out whole, with its effect. To predict new rows of known groups, give "
            t"{Argument('group', False)} or {Argument('time')}; for new groups, fit no effect for them."
        )
    raise EstimationError(f"No held-out row can be predicted: {format_drop_counts(dropped)}.", fix)
