"""The result of a stepwise or an exhaustive search."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from paribus.formatting.document import DefinitionList, Document, Element
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_significant
from paribus.models.description import describe_omitted, describe_reference_levels, format_drop_counts
from paribus.models.result import FitResult
from paribus.selection.result import SelectionResult, build_estimate_table
from paribus.selection.subsets.validation import Validation

_MAX_NAMED_TERMS = 20


@dataclass(frozen=True, eq=False, repr=False)
class SubsetResult(SelectionResult):
    """The least squares fit of the terms that a search selected. `_chosen_step` is its row of `steps`."""

    inference_note = (
        "The terms were selected on these observations, so standard errors and p-values would overstate the "
        "evidence, and none are given."
    )

    method: str
    criterion: str
    selected: tuple[str, ...]
    excluded: tuple[str, ...]
    _kept: tuple[str, ...]
    _fit: FitResult
    _steps: pl.DataFrame
    _chosen_step: int
    _validation: Validation | None

    @property
    def estimator_name(self) -> str:
        """The name of the method: "Stepwise selection" or "Exhaustive selection"."""
        return f"{self.method.capitalize()} selection"

    @property
    def steps(self) -> pl.DataFrame:
        """The search, with the value of the criterion in the last column: `aic`, `bic` or `cv_rmse`.

        A stepwise search has a row for each `step`, with its `action` ("start", "drop" or "add"), `term` and
        `term_count`. An exhaustive search has the best `terms` for each `term_count`.
        """
        return self._steps.clone()

    @property
    def omitted(self) -> Mapping[str, str]:
        """The columns of the selected terms that are collinear, and so have no coefficient, each with its cause."""
        return self._fit.omitted

    @property
    def seed(self) -> int | None:
        """The seed of random folds, which reproduces them."""
        return self._validation.seed if self._validation else None

    @property
    def cv_dropped(self) -> Mapping[str, int]:
        """The number of rows of the sample that had no held-out prediction from the full model, by reason."""
        return self._validation.dropped if self._validation else frozendict()

    def glance(self) -> pl.DataFrame:
        """Tabulate the statistics of the selected model. Selection makes all of them optimistic.

        Returns
        -------
        polars.DataFrame
            One row: `n`, `term_count`, `r2`, `aic`, `bic`, `cv_rmse`, and `cv_n`, the number of observations that
            were predicted. The last two are null unless the criterion is "cv".
        """
        fit, validation = self._fit, self._validation
        row = {"n": self.n, "term_count": len(self.selected), "r2": fit.r2, "aic": fit.aic, "bic": fit.bic}
        return pl.DataFrame([row]).with_columns(
            cv_rmse=pl.lit(self._steps[self._chosen_step, "cv_rmse"] if validation else None, pl.Float64),
            cv_n=pl.lit(validation.n if validation else None, pl.Int64),
        )

    def build_document(self) -> Document:
        validation, values = self._validation, self._steps[:, -1]
        full_value = values[0 if self.method == "stepwise" else -1]
        value, full = (
            format_significant(value, 4 if validation else 6) for value in (values[self._chosen_step], full_value)
        )
        lines = {
            "Selected terms": f"{len(self.selected):,} of {len(self.selected) + len(self.excluded):,}",
            "Always kept": format_list(self._kept, _MAX_NAMED_TERMS),
            "Evaluated by": validation.description if validation else "",
            "Held-out RMSE" if validation else self.criterion.upper(): (
                f"{value}, against {full} with all terms" if validation or self._fit.rss else ""
            ),
            "Not predicted": format_drop_counts(self.cv_dropped),
        }
        removed = {
            "Excluded": format_list(self.excluded, _MAX_NAMED_TERMS),
            "Omitted": "; ".join(describe_omitted(self._fit)),
        }
        elements: list[Element] = [
            DefinitionList([*self._describe_sample(), *((label, text) for label, text in lines.items() if text)]),
            build_estimate_table(self.coef),
            DefinitionList(
                [*((label, text) for label, text in removed.items() if text), *describe_reference_levels(self.design)]
            ),
        ]
        return Document(f"{self.estimator_name}: {self.formula}", elements, self.notes)
