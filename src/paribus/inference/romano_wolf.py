"""Adjust the p-values of one term in many models for multiple testing, by Romano and Wolf's stepdown method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from paribus.errors import FormulaError, suggest_names
from paribus.formatting.document import Document, Printable, TextTable
from paribus.formatting.numbers import format_count, format_p_value, format_significant
from paribus.inference.across_models import QualifiedResolver, is_exact_fit, stack_estimates
from paribus.inference.max_t import compute_stepdown_p_values
from paribus.inference.names import CoefficientResolver
from paribus.inference.resampling.random_draws import resolve_seed
from paribus.messages import Argument
from paribus.models.coefficients import build_tidy_frame
from paribus.models.many.collection import build_model_labels
from paribus.models.result import FitResult
from paribus.runtime.threads import numerical_context

_MAX_PRINTED_MODELS = 40


@dataclass(frozen=True, eq=False, repr=False)
class AdjustedPValues(Printable, Sequence[float]):
    """A sequence of Romano-Wolf p-values, one for each model, as returned by `Fits.adjust`.

    Attributes
    ----------
    term : str
    seed : int
        The seed of the simulation.
    notes : tuple of str

    Examples
    --------
    >>> fits = pb.regress_many("c(wage, tenure) ~ nonwhite", pb.example("wages"), vcov="hc1")
    >>> [round(p, 1) for p in fits.adjust("nonwhite", seed=1)]
    [0.5, 0.8]
    """

    term: str
    seed: int
    notes: tuple[str, ...]
    _frame: pl.DataFrame

    def __len__(self) -> int:
        return self._frame.height

    def __getitem__(self, index: Any) -> Any:
        values = self._frame["p_value"][index]
        return values.to_list() if isinstance(index, slice) else values

    def tidy(self) -> pl.DataFrame:
        """Tabulate the tests.

        Returns
        -------
        polars.DataFrame
            A row for each model: `model`, `formula`, the columns of `by`, `estimate`, `std_error`, `statistic`,
            `unadjusted_p_value`, and the adjusted `p_value`.
        """
        return self._frame.clone()

    def build_document(self) -> Document:
        frame, notes = self._frame, self.notes
        if frame.height > _MAX_PRINTED_MODELS:
            frame = frame.sort("unadjusted_p_value").head(_MAX_PRINTED_MODELS)
            notes = (f"These are the {frame.height} smallest of {len(self):,} p-values.", *notes)
        labels = frame.columns[: frame.columns.index("estimate")]
        formats = {
            "estimate": ("estimate", format_significant),
            "std_error": ("std. error", format_significant),
            "unadjusted_p_value": ("p", format_p_value),
            "p_value": ("adjusted p", format_p_value),
        }
        columns = [list(map(str, frame[name])) for name in labels]
        columns += [list(map(format_value, frame[name])) for name, (_, format_value) in formats.items()]
        table = TextTable((*labels, *(heading for heading, _ in formats.values())), list(zip(*columns)), len(labels))
        method = f"The adjusted p-values control the family-wise error rate. They are simulated, with seed {self.seed}."
        return Document(f"Romano-Wolf p-values of {self.term}", [table, method], notes)


def adjust_across_models(results: Sequence[FitResult], term: str, seed: int | None) -> AdjustedPValues:
    seed = resolve_seed(seed)
    indices = find_term(results, term)
    starts = QualifiedResolver(results).starts
    coef, errors, df, adjusted = np.full((4, len(results)), np.nan)
    coef[list(indices)] = [results[model].solution.coef[index] for model, index in indices.items()]
    # An exact fit has no standard error. If all are exact, `stack_estimates` raises the error.
    indices = {model: index for model, index in indices.items() if not is_exact_fit(results[model])} or indices
    members = np.array(list(indices))
    with numerical_context():
        joint = stack_estimates(results, np.array([starts[model] + index for model, index in indices.items()]))
        errors[members] = joint.covariance.compute_standard_errors(joint.r_inverse)
        df[members] = joint.covariance.compute_degrees_of_freedom(joint.r_inverse)
        frame = build_tidy_frame([term] * len(results), coef, errors, df, 0.95).drop("term", "conf_low", "conf_high")
        if (is_tested := np.isfinite(errors[members])).any():
            contrasts = joint.r_inverse[is_tested] / errors[members[is_tested], None]
            correlation = contrasts @ joint.covariance.orthonormal_matrix @ contrasts.T
            np.fill_diagonal(correlation, 1)
            p_values = frame["p_value"].to_numpy()[members[is_tested]]
            adjusted[members[is_tested]] = compute_stepdown_p_values(p_values, correlation, seed)
    frame = frame.rename({"p_value": "unadjusted_p_value"}).with_columns(p_value=pl.Series(adjusted))
    notes = list(joint.covariance.notes)
    if untested_count := len(results) - int(is_tested.sum()):
        notes.append(f"{term} has no estimate or no standard error in {format_count(untested_count, 'model')}.")
    return AdjustedPValues(term, seed, tuple(notes), build_model_labels(results, frame.columns).hstack(frame))


def find_term(results: Sequence[FitResult], term: str) -> dict[int, int]:
    """Return the index of the coefficient in each model that estimates it."""
    if not isinstance(term, str):
        raise FormulaError(t"{Argument('term')} takes the name of a coefficient, not a {type(term).__name__}.")
    indices = {i: CoefficientResolver(result).find_estimated(term) for i, result in enumerate(results)}
    if not (estimated := {model: index for model, index in indices.items() if index is not None}):
        names = dict.fromkeys(name for result in results for name in result.terms)
        raise FormulaError(f"{term!r} is not among the estimated terms of any model.", suggest_names(term, names))
    return estimated
