"""Fit many models through the one fitting path, sharing the table, samples and passes that they have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise

from paribus.covariance.specification import CovarianceSpecification
from paribus.data.sources.source import Source
from paribus.data.sources.table import LoadedTable
from paribus.design.matrix.design import Design, build_design
from paribus.design.matrix.union import can_share_columns
from paribus.design.sample.input_table import InputTable, open_input_table
from paribus.design.sample.sample import Sample, skip_fingerprint_checks
from paribus.design.sample.shared_passes import capture_error, map_sharing_passes
from paribus.design.sample.shared_samples import SampleBuilder, SampleGroup
from paribus.design.sample.specification import Specification
from paribus.design.sample.subgroups import Subgroup
from paribus.errors import ParibusError
from paribus.formula.expansion import Key
from paribus.messages import Message
from paribus.models.fitting import ModelCall, ModelSolver, fit_sample
from paribus.models.linear import solve_linear_model
from paribus.models.many.calls import build_key_specification, find_subgroups
from paribus.models.many.collection import FailedModel
from paribus.models.many.shared_design import SharedDesign, iter_batches
from paribus.models.result import FitResult
from paribus.runtime.progress import show_progress
from paribus.runtime.threads import numerical_context
lazy from paribus.models.glm.families import get_family
lazy from paribus.models.glm.fitting import make_glm_solver
lazy from paribus.models.glm.outcome import encode_factor_outcome

_SEPARATION_NOTE = Message(
    "The models start from a common sample, but their numbers of observations differ: each drops the observations "
    "that it predicts perfectly (separated), which carry no information on its coefficients."
)

# The fit of each model, or its error, by the model's index.
type _Outcomes[R] = dict[int, R | ParibusError]


def fit_models[R: FitResult](
    result_class: type[R],
    call_groups: Sequence[Sequence[ModelCall]],
    by: Key,
    family: str | None,
    bias_correction: object,
    common_sample: bool,
) -> tuple[tuple[R, ...], tuple[FailedModel, ...], tuple[Message, ...]]:
    """Return the fields of a `FitCollection`. Within each of `call_groups` the calls vary faster than the levels."""
    solve = solve_linear_model if family is None else make_glm_solver(family, bias_correction)
    calls = list(chain.from_iterable(call_groups))
    source, specifications = calls[0].source, [call.specification for call in calls]
    key_specification = build_key_specification(specifications[0], by)
    with numerical_context(), skip_fingerprint_checks():
        table = open_input_table([*specifications, key_specification], source)
        if family is not None and get_family(family).is_binary:
            specifications = _encode_factor_outcomes(calls, table)
        subgroups: Sequence[Subgroup | None]
        subgroups, notes = find_subgroups(key_specification, source, table, len(calls)) if by else ([None], ())
        with show_progress("Fitting", len(calls) * len(subgroups), "models") as advance:
            fitter = _Fitter(result_class, solve, source, table, calls[0].covariance, common_sample, advance)
            by_level = fitter.map(partial(fitter.fit_subgroup, specifications), subgroups)
    results: list[R] = []
    failures: list[tuple[str, Subgroup | None, ParibusError]] = []
    for start, stop in pairwise([0, *accumulate(map(len, call_groups))]):
        for subgroup, outcomes in zip(subgroups, by_level):
            for index in range(start, stop):
                if isinstance(outcome := outcomes[index], ParibusError):
                    failures.append((specifications[index].formula.text, subgroup, outcome.with_traceback(None)))
                else:
                    results.append(outcome)
    if failures and not (by and results):
        formula, subgroup, error = failures[0]
        location = f"No level can be fitted. In {formula} with {subgroup.label}:" if subgroup else f"In {formula}:"
        raise type(error)(Message(location, error.cause), error.fix)
    failed = tuple(
        FailedModel(formula, _get_level(subgroup), error) for formula, subgroup, error in failures if subgroup
    )
    if common_sample and any(map(_has_unequal_samples, by_level)):
        notes += (_SEPARATION_NOTE,)
    return tuple(results), failed, notes


def _has_unequal_samples[R: FitResult](outcomes: _Outcomes[R]) -> bool:
    return len({outcome.n for outcome in outcomes.values() if not isinstance(outcome, ParibusError)}) > 1


def _get_level(subgroup: Subgroup) -> object:
    values = tuple(subgroup.values.values())
    return values[0] if len(values) == 1 else values


def _encode_factor_outcomes(calls: Sequence[ModelCall], table: InputTable) -> list[Specification]:
    """Return the specifications with each factor outcome as an indicator, which has the same event in every model."""
    first_calls = list({call.specification.formula.outcome: call for call in reversed(calls)}.values())
    is_streamed = not isinstance(table.table, LoadedTable)
    encoded = map_sharing_passes(lambda call: encode_factor_outcome(call, table) or call, first_calls, is_streamed)
    by_outcome = {a.specification.formula.outcome: b.specification for a, b in zip(first_calls, encoded)}
    pairs = ((call.specification, by_outcome[call.specification.formula.outcome]) for call in calls)
    return [
        replace(item, formula=replace(item.formula, outcome=first.formula.outcome), outcome_levels=first.outcome_levels)
        for item, first in pairs
    ]


@dataclass(frozen=True, eq=False)
class _Fitter[R: FitResult]:
    result_class: type[R]
    solve: ModelSolver
    source: Source
    table: InputTable
    covariance: CovarianceSpecification
    common_sample: bool
    advance: Callable[[int], None]

    def map[T, S](self, function: Callable[[T], S], items: Sequence[T]) -> list[S]:
        return map_sharing_passes(function, items, not isinstance(self.table.table, LoadedTable))

    def fit_subgroup(self, specifications: Sequence[Specification], subgroup: Subgroup | None) -> _Outcomes[R]:
        if subgroup:
            specifications = [specification.with_subgroup(subgroup) for specification in specifications]
        builder = SampleBuilder(specifications, self.source, self.table)
        groups = builder.build_common_sample() if self.common_sample else builder.build_own_samples()
        return _merge_outcomes(self.map(self._fit_group, groups))

    def _fit_group(self, group: SampleGroup) -> _Outcomes[R]:
        indices, designs = list(group.samples), {}
        if self.solve is solve_linear_model and len(indices) > 1:
            built = self.map(lambda index: capture_error(build_design, group.samples[index]), indices)
            designs = {
                i: item for i, item in zip(indices, built) if isinstance(item, Design) and can_share_columns(item)
            }
        batches = [*iter_batches(designs), *([index] for index in indices if index not in designs)]
        return _merge_outcomes(self.map(partial(self._fit_batch, group, designs), batches))

    def _fit_batch(self, group: SampleGroup, designs: dict[int, Design], indices: list[int]) -> _Outcomes[R]:
        shared = None
        if len(indices) > 1:
            shared = capture_error(SharedDesign, group.union, [designs[index] for index in indices], self.covariance)

        def fit_model(position: int, sample: Sample) -> R:
            if isinstance(shared, SharedDesign):
                return shared.fit_model(self.result_class, position, sample)
            return fit_sample(self.result_class, self.solve, sample, self.covariance)  # Any error is then its own.

        def fit_or_fail(position: int) -> R | ParibusError:
            outcome = capture_error(fit_model, position, group.samples[indices[position]])
            self.advance(1)
            return outcome

        return dict(zip(indices, self.map(fit_or_fail, range(len(indices)))))


def _merge_outcomes[R](parts: list[_Outcomes[R]]) -> _Outcomes[R]:
    return {index: outcome for part in parts for index, outcome in part.items()}
