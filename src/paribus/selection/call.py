"""The sample and the folds of a call that chooses its predictors."""

from dataclasses import dataclass
from typing import Any

from paribus.covariance.specification import Cluster
from paribus.data.sources.dispatch import open_source
from paribus.design.sample.sample import Sample, build_sample
from paribus.design.sample.specification import Condition, resolve_keys, resolve_variable
from paribus.errors import EstimationError
from paribus.formula.expansion import Key
from paribus.formula.parser import parse
from paribus.messages import Call
from paribus.models.fitting import ModelCall, build_specification
from paribus.postestimation.validation.folds import Folds, assign_folds


@dataclass(frozen=True, eq=False)
class SelectionCall:
    """A model's call, with the arguments of `Fit.cross_validate`."""

    model_call: ModelCall
    folds: Any
    group: Any
    time: Any
    seed: Any

    def build_sample(self) -> Sample:
        return build_sample(self.model_call.specification, self.model_call.source)

    def assign_folds(self, sample: Sample) -> Folds:
        clusters = self.model_call.covariance.clusters
        return assign_folds(sample, self.folds, group=self.group, time=self.time, seed=self.seed, clusters=clusters)


def build_selection_call(
    function_name: str,
    formula: str,
    data: Any,
    *,
    folds: Any = 10,
    group: Any = None,
    time: Any = None,
    seed: Any = None,
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    cluster: Cluster | None = None,
    keep_singletons: bool = False,
) -> SelectionCall:
    """The columns that define the folds become keys of the sample: they must have values, and `.` leaves them out."""
    parse(formula)  # First, so that swapped arguments are not reported as a missing file.
    source = open_source(data)
    keys: list[Key] = [] if group is None or group is False else list(resolve_keys("group", group, source))
    if isinstance(folds, str) and folds != "loo":
        keys.append((resolve_variable("folds", folds, source),))
    if time is not None:
        keys.append((resolve_variable("time", time, source),))
    call = build_specification(
        formula,
        source,
        where=where,
        weights=weights,
        counts=counts,
        cluster=cluster,
        keep_singletons=keep_singletons,
        groups=tuple(keys),
    )
    if call.specification.formula.endogenous:
        raise EstimationError(
            t"{Call(function_name)} does not take instruments.",
            t"Remove them, or fit the model with {Call('regress')}.",
        )
    return SelectionCall(call, folds, group, time, seed)
