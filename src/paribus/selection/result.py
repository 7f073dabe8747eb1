"""What penalized and selected models share: coefficients and predictions, without inference."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from paribus.arrays import Floats
from paribus.design.matrix.design import Design
from paribus.design.sample.sample import Sample
from paribus.errors import UnavailableAttributeError, suggest_names
from paribus.formatting.document import Document, Printable, TextTable
from paribus.formatting.numbers import format_significant
from paribus.messages import Message
from paribus.models.coefficients import TermMapping
from paribus.models.description import describe_observations
from paribus.models.notes import iter_sample_notes
from paribus.models.sample_summary import SampleSummary, summarize_sample
from paribus.postestimation.prediction.design import PredictionDesign
from paribus.postestimation.prediction.model import Predictor, SampleModel
from paribus.postestimation.prediction.new_data import build_input_format

# The members of a fit, and of other libraries' fits, that need a sampling distribution.
_INFERENCE_NAMES = (
    "se t p f vcov confint test wald estimate with_vcov compare_errors anova term_tests slopes margins explain "
    "standardized bootstrap wild_bootstrap permutation_test jackknife sensitivity bse pvalues tvalues conf_int"
)


@dataclass(frozen=True, eq=False, repr=False)
class SelectionResult(Printable):
    """A model whose predictors or penalty were chosen on its own sample.

    Attributes
    ----------
    coef : mapping of str to float
        The coefficients, in the units of the data.
    """

    # A sentence that says why this kind of model has no standard errors or p-values.
    inference_note: ClassVar[str]

    coef: TermMapping
    _model: SampleModel
    _notes: tuple[Message, ...]

    if not TYPE_CHECKING:  # A type checker would accept every attribute name.

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # Raises the original error.
            if name in _INFERENCE_NAMES.split():
                raise UnavailableAttributeError(
                    f"This model has no {name!r}. {self.inference_note}",
                    "For inference, fit the chosen terms with regress() on other observations.",
                )
            public_names = (attribute for attribute in dir(self) if not attribute.startswith("_"))
            raise UnavailableAttributeError(f"This model has no attribute {name!r}.", suggest_names(name, public_names))

    def _get_predictive_model(self) -> SampleModel:
        return self._model

    @property
    def sample(self) -> Sample:
        return self._model.sample

    @property
    def sample_summary(self) -> SampleSummary:
        return summarize_sample(self.sample)

    @property
    def design(self) -> Design:
        return self._model.predictor.design

    @property
    @abstractmethod
    def estimator_name(self) -> str:
        """The method, as a table names it."""

    @property
    def formula(self) -> str:
        """The formula of the model."""
        return self.design.formula.text

    @property
    def outcome(self) -> str:
        """The name of the dependent variable."""
        return self.design.names[self.design.outcome.start]

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return tuple(self.coef)

    @property
    def n(self) -> int:
        """The number of observations used, with `counts` as repeated rows."""
        return self.sample_summary.n

    @property
    def dropped(self) -> Mapping[str, int]:
        """The number of input rows that were dropped, by reason."""
        return frozendict(self.sample_summary.dropped)

    @property
    def missing(self) -> Mapping[str, int]:
        """The number of missing or non-finite rows of each column that has any."""
        return frozendict(self.sample_summary.missing)

    @property
    def notes(self) -> tuple[Message, ...]:
        """What else a reader of the results must know, as strings."""
        sample_notes = iter_sample_notes(self.sample, self.design.formula)
        return tuple(map(Message, (*sample_notes, *self._notes, self.inference_note)))

    def summary(self) -> Document:
        """Return the summary, which the model also prints as.

        Returns
        -------
        Document
        """
        return self.build_document()

    def tidy(self) -> pl.DataFrame:
        """Tabulate the coefficients. They have no standard errors or p-values, and `notes` says why.

        Returns
        -------
        polars.DataFrame
            Columns `term` and `estimate`.
        """
        columns = {"term": self.terms, "estimate": list(self.coef.values())}
        return pl.DataFrame(columns, {"term": pl.String, "estimate": pl.Float64})

    def _describe_sample(self) -> list[tuple[str, str]]:
        return describe_observations(self.sample_summary, self.design)


def build_estimate_table(estimates: Mapping[str, float]) -> TextTable:
    return TextTable(("term", "estimate"), [(term, format_significant(value)) for term, value in estimates.items()])


def build_linear_model(sample: Sample, prediction_design: PredictionDesign, coefficients: Floats) -> SampleModel:
    """Return the model whose (width,) `coefficients` predict the centered outcome from the centered columns."""
    design, coefficients = prediction_design.design, coefficients.copy()
    if design.projections:
        coefficients[design.outcome.start] = -1  # The outcome's column is minus its effects.
    input_format = build_input_format(sample, design, prediction_design.inputs)
    constant = float(design.centers[design.outcome.start])
    return SampleModel(Predictor(prediction_design, coefficients, constant, None, input_format), sample)


def to_original_units(design: Design, coefficients: Floats) -> Floats:
    """Convert (..., width) coefficients on the centered columns, by moving the centers into any intercept."""
    original = coefficients + 0.0
    if design.formula.intercept:
        original[..., design.constant_index] += design.centers[design.outcome.start] - coefficients @ design.centers
    return original
