"""The summary of a fit in the layout of Stata, Excel or R."""

from dataclasses import dataclass

from paribus.errors import FormulaError, suggest_names
from paribus.formatting.document import BulletList, DefinitionList, Document, Printable
from paribus.models.description import describe_omitted, describe_reference_levels, describe_sample
from paribus.models.estimator import Estimator
from paribus.models.statistics import FitStatistics
from paribus.reporting.styles.excel import build_excel_elements
from paribus.reporting.styles.r import build_r_elements
from paribus.reporting.styles.stata import build_stata_elements
from paribus.reporting.summary import build_summary

_BUILDERS = {"stata": build_stata_elements, "excel": build_excel_elements, "r": build_r_elements}


@dataclass(frozen=True, repr=False)
class Summary(Printable):
    """The result of `Fit.summary`. It prints as text, and displays as HTML in Jupyter."""

    document: Document

    def build_document(self) -> Document:
        return self.document


def build_layout(result: FitStatistics, style: str | None = None, level: float = 0.95) -> Printable:
    """Return the summary in `style`, followed by the details that this style has no field for."""
    if style is None or style == "default":
        return Summary(build_summary(result, level))
    if not isinstance(style, str) or style.lower() not in _BUILDERS:
        raise FormulaError(f"There is no style {style!r}.", suggest_names(str(style), _BUILDERS))
    elements = _BUILDERS[style.lower()](result, level)
    elements += [DefinitionList(_describe_details(result)), BulletList("Omitted", describe_omitted(result))]
    return Summary(Document("", elements, result.notes))


def _describe_details(result: FitStatistics) -> list[tuple[str, str]]:
    """Return the labeled lines on how the fit differs from classical OLS on every row."""
    sample, is_classical = result.sample_summary, result.covariance.is_classical
    sample_size, *items, standard_errors = describe_sample(result)
    if sample.counts or result.method.observation_noun != Estimator.observation_noun:
        items.insert(0, sample_size)
    if not result.method.is_ols:
        items.insert(0, ("Estimator", f"{result.method.title}: {result.formula}"))
    if not is_classical:
        items.append(standard_errors)
    if not is_classical and result.f.df:
        items.append(("F", "a Wald test with these standard errors, not a ratio of mean squares"))
    if result.solution.design.formula.effects:
        items.append(("R-squared", "includes the absorbed effects, which F does not test"))
    return [*items, *describe_reference_levels(result.solution.design), *result.method.describe()]
