"""The public function that fits many models, and the class of its result."""

from collections.abc import Iterable, Sequence
from typing import Any

from paribus.api.fit import Fit
from paribus.covariance.specification import Cluster, Vcov
from paribus.design.sample.specification import Condition
from paribus.formatting.document import Document, Printable
from paribus.models.many.calls import build_calls
from paribus.models.many.collection import FitCollection
from paribus.models.many.fitting import fit_models
from paribus.models.wald import Test
lazy from paribus.inference.across_models import estimate_across_models, run_test_across_models
lazy from paribus.inference.combination import Combination
lazy from paribus.inference.romano_wolf import AdjustedPValues, adjust_across_models
lazy from paribus.reporting.many import build_many_summary


class Fits(FitCollection[Fit], Printable):
    """An immutable sequence of `Fit`, as returned by `regress_many`. ``m1`` in a hypothesis is ``fits[0]``.

    Attributes
    ----------
    failed : tuple of (formula, level, error)
        The models that could not be fitted on a level of `by`.
    notes : tuple of str
        What concerns the models together. Each fit has its own notes too.

    Examples
    --------
    >>> fits = pb.regress_many("wage ~ educ + csw0(exper, tenure)", pb.example("wages"))
    >>> [fit.formula for fit in fits]
    ['wage ~ educ', 'wage ~ educ + exper', 'wage ~ educ + exper + tenure']
    """

    def build_document(self) -> Document:
        """Return the summary as a document, which renders as text or HTML."""
        return build_many_summary(self)

    def test(self, *hypotheses: str | Sequence[str]) -> Test:
        """Test linear restrictions across models, from the joint covariance of their stacked scores.

        That covariance is cr1 if the fits are clustered, and otherwise hc1. The degrees of freedom are the smallest
        among the models involved.

        Parameters
        ----------
        *hypotheses : str or sequence of str
            As in `Fit.test`, with each name after its model's number, such as ``"m1.educ = m2.educ"``.

        Returns
        -------
        Test

        Examples
        --------
        >>> fits = pb.regress_many("wage ~ educ", pb.example("wages"), by="female")
        >>> round(fits.test("m1.educ = m2.educ").p_value, 2)
        0.49
        """
        return run_test_across_models(self, hypotheses)

    def estimate(self, expression: str, level: float = 0.95) -> Combination:
        """Estimate a function of the coefficients of several models, with the covariance that `test` uses.

        Parameters
        ----------
        expression : str
            Such as ``"m2.educ - m1.educ"``. The standard error of a nonlinear function is by the delta method.
        level : float, default 0.95
            Confidence level.

        Returns
        -------
        Combination

        Examples
        --------
        >>> fits = pb.regress_many("wage ~ educ + sw0(exper)", pb.example("wages"))
        >>> round(fits.estimate("m2.educ - m1.educ").estimate, 3)
        0.103
        """
        return estimate_across_models(self, expression, level)

    def adjust(self, term: str, *, seed: int | None = None) -> AdjustedPValues:
        """Compute Romano-Wolf p-values of one term, which control the family-wise error rate across the models.

        They are stepdown max-t p-values, simulated from the covariance that `test` uses. Correlated tests therefore
        cost less power than under Holm's method.

        Parameters
        ----------
        term : str
            Name of the coefficient. A model without it has NaN, and does not count as a test.
        seed : int, optional
            Fixes the draws. Without it one is chosen, and the result records it.

        Returns
        -------
        AdjustedPValues

        Examples
        --------
        >>> fits = pb.regress_many("c(wage, tenure) ~ educ", pb.example("wages"))
        >>> [p < 0.05 for p in fits.adjust("educ", seed=1)]
        [True, False]
        """
        return adjust_across_models(self, term, seed)


def regress_many(
    formulas: str | Iterable[str],
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    family: str | None = None,
    common_sample: bool = False,
    bias_correction: str | None = "analytical",
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    vcov: Vcov | None = None,
    cluster: Cluster | None = None,
    keep_singletons: bool = False,
) -> Fits:
    """Fit many models in one call. Each equals its own call of `regress` or `glm`, and they share their passes.

    The models are ordered by formula, outcome, level of `by`, absorbed effects and terms, which vary fastest.

    Parameters
    ----------
    formulas : str or list of str
        ``c(y1, y2) ~ x`` gives a model for each outcome. Among terms or effects, ``sw(a, b)`` gives each alone,
        ``csw(a, b)`` adds them in turn, ``sw0`` and ``csw0`` start with none, and ``mvsw(a, b)`` gives every subset.
    data, where, weights, counts, vcov, cluster, keep_singletons
        As in `regress`.
    by : str or list of str, optional
        Fit each model on each level of these columns. A level that cannot be fitted is listed in `Fits.failed`.
    family, bias_correction : optional
        As in `glm`. The default is least squares.
    common_sample : bool, default False
        Use only the rows that are complete in every model, and a singleton in none.

    Returns
    -------
    Fits

    Examples
    --------
    >>> fits = pb.regress_many("log(wage) ~ educ", pb.example("wages"), by="female")
    >>> [round(fit.coef["educ"], 3) for fit in fits]
    [0.077, 0.077]
    """
    options = {"where": where, "weights": weights, "counts": counts, "vcov": vcov, "cluster": cluster}
    calls, key = build_calls(formulas, data, by, options | {"keep_singletons": keep_singletons})
    return Fits(*fit_models(Fit, calls, key, family, bias_correction, common_sample))
