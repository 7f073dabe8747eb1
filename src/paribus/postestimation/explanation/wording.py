"""Number formats for prose, and sentences on the scale on which the outcome is interpreted."""

import math
from dataclasses import dataclass, replace

import numpy as np

from paribus.formatting.numbers import format_p_relation, format_percent, format_significant
from paribus.formula.functions import bind_arguments
from paribus.formula.node import Node
from paribus.postestimation.explanation.vocabulary import Unit, Vocabulary
from paribus.postestimation.marginal_effects.inputs import VariableSummary, strip_grouping

SUMS_TO_CONSTANT = (
    "it sums to a constant with other terms, so its coefficient is a level and not a difference. "
    "For differences, fit the model with its intercept."
)
_LOG_OF_BASE = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}


def format_number(value: float) -> str:
    """Format a value to three significant digits."""
    return format_significant(value, 3)


def format_share(value: float, *, keep_small: bool = True) -> str:
    """Format a fraction as a percentage to one decimal or, if `keep_small`, to more where that would show zero."""
    percent = 100 * value
    is_fixed_point = 0.05 * keep_small <= abs(percent) < 1e6 or abs(percent) < 1e-9
    return f"{percent:,.1f}%" if is_fixed_point else f"{format_significant(percent, 2)}%"


@dataclass(frozen=True)
class IntervalEstimate:
    """An estimate and its confidence limits and p-value, which are NaN if it has no standard error."""

    estimate: float
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan

    @property
    def values(self) -> tuple[float, float, float]:
        return self.estimate, self.low, self.high


@dataclass(frozen=True)
class OutcomeScale:
    """How to express the outcome.

    Attributes
    ----------
    name : str
        The label of the outcome, on the scale on which it is fitted.
    subject : str
        What is predicted.
    log_factor : float
        Converts the outcome to a natural logarithm. It is zero if the outcome is not a logarithm.
    is_binary : bool
        Whether the outcome is 0 or 1.
    """

    name: str
    subject: str
    log_factor: float
    is_binary: bool
    level: float
    unit: Unit
    verb: str = "is"

    def express_change(self, value: float, is_small: bool) -> tuple[str, str]:
        """Return the magnitude and the unit of a difference in the linear predictor. Every sentence on one calls this.

        `is_small` keeps the digits of a percentage that would otherwise round to zero.
        """
        if self.log_factor:
            return format_share(abs(float(np.expm1(value * self.log_factor))), keep_small=is_small), ""
        if self.is_binary:
            return format_share(abs(value), keep_small=is_small)[:-1], " percentage points"
        return format_number(abs(value)), self.unit.difference_suffix or " units"

    def describe_change(self, interval: IntervalEstimate, comparison: str) -> str:
        """Return the main clause of a sentence on a difference between predictions, with its inference."""
        estimate, low, high = interval.values
        if estimate == 0 and not low < high:
            return f"{self.subject} {self.verb} no different {comparison}, since the model has no term for it."
        is_small = 0 < abs(estimate * (self.log_factor or 1)) < 0.0005

        def format_magnitude(value: float) -> str:
            return self.express_change(value, is_small)[0]

        def format_directed(value: float, unit: str = "") -> str:
            return f"{format_magnitude(value)}{unit} {'lower' if value < 0 else 'higher'}"

        if low < 0 < high:
            limits = f"{format_directed(low)} to {format_directed(high)}"
        else:
            smaller, larger = sorted((low, high), key=abs)
            limits = f"{format_magnitude(smaller)} to {format_directed(larger)}"
        change = format_directed(estimate, self.express_change(estimate, is_small)[1])
        clause = f"{self.subject} {self.verb} {change} {comparison}"
        if math.isnan(interval.p_value):
            return f"{clause} ({self.format_interval(interval, limits)})."
        inference = f"{self.format_interval(interval, limits)}; {format_p_relation(interval.p_value)}"
        return f"{clause} ({inference}), a difference that is {self.format_significance(interval.p_value)}."

    def describe_prediction(self, interval: IntervalEstimate) -> str:
        """Return the end of a sentence on one prediction."""
        values = np.exp(np.multiply(interval.values, self.log_factor)) if self.log_factor else interval.values
        estimate, low, high = map(format_share if self.is_binary else format_number, map(float, values))
        suffix = "" if self.is_binary else self.unit.level_suffix
        limits = self.format_interval(interval, f"{low} to {high}{suffix}")
        return f"{self.subject} {self.verb} {estimate}{suffix} ({limits})."

    def format_interval(self, interval: IntervalEstimate, limits: str) -> str:
        if math.isnan(interval.low):
            return "no confidence interval can be estimated"
        return f"{format_percent(self.level)} confidence interval: {limits}"

    def format_significance(self, p_value: float) -> str:
        negation = "" if p_value < 1 - self.level else "not "
        return f"{negation}statistically significant at the {format_percent(1 - self.level)} level"


def build_link_scale(scale: OutcomeScale, link_name: str) -> OutcomeScale | None:
    """Return the scale on which to express differences in a linear predictor, or None if they have no plain meaning."""
    if link_name == "log":
        return replace(scale, subject=f"predicted {scale.name}", log_factor=1.0, is_binary=False)
    if link_name == "logit" and scale.is_binary:
        subject = scale.subject.replace("probability", "odds", 1)
        return replace(scale, subject=subject, log_factor=1.0, is_binary=False, verb="are")
    return None


def infer_outcome_scale(outcome: Node, summary: VariableSummary, level: float, vocabulary: Vocabulary) -> OutcomeScale:
    node = strip_grouping(outcome)
    if node.is_call(*_LOG_OF_BASE, "log1p"):
        argument = strip_grouping(bind_arguments(node)["x"]).label
        label, unit = vocabulary.get_label(argument), vocabulary.get_unit(argument)
        subject = f"predicted 1 + {label}" if node.is_call("log1p") else f"predicted {label}"
        name = vocabulary.labels.get(outcome.label, f"{node.value}({label})")
        return OutcomeScale(name, subject, _LOG_OF_BASE.get(node.value, 1.0), False, level, unit)
    name = vocabulary.get_label(outcome.label)
    if summary.is_binary:
        is_condition = node.kind in ("chain", "prefix") and node.value[0] not in "+-*/"
        event = node.label if is_condition else f"{name} is 1"
        return OutcomeScale(name, f"the predicted probability that {event}", 0.0, True, level, Unit())
    return OutcomeScale(name, f"predicted {name}", 0.0, False, level, vocabulary.get_unit(outcome.label))
