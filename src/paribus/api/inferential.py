"""The methods of a fit that need none of its rows, which a loaded model shares."""

from collections.abc import Sequence
from typing import Any

from paribus.formatting.document import Document, Printable
from paribus.models.statistics import FitStatistics
from paribus.models.wald import Test
lazy from paribus.inference.combination import Combination, estimate_combination
lazy from paribus.inference.hypotheses import run_joint_test
lazy from paribus.reporting.layouts import build_layout
lazy from paribus.reporting.summary import build_summary


class Inferential(FitStatistics, Printable):
    def __setattr__(self, name: str, value: Any = None) -> None:
        raise AttributeError("A fit is immutable.")

    __delattr__ = __setattr__

    def build_document(self) -> Document:
        """Return the summary as a document, which renders as text or HTML."""
        return build_summary(self)

    def summary(self, style: str | None = None, level: float = 0.95) -> Printable:
        """Lay out the regression table.

        Parameters
        ----------
        style : {"stata", "excel", "r"}, optional
            The program whose layout to follow. The default is the layout in which the fit prints.
        level : float, default 0.95
            Confidence level of the intervals.

        Returns
        -------
        Printable
            Prints as text, and as HTML in Jupyter.

        Examples
        --------
        >>> "Residual standard error" in str(pb.regress("wage ~ educ", pb.example("wages")).summary("r"))
        True
        """
        return build_layout(self, style, level)

    def test(self, *hypotheses: str | Sequence[str]) -> Test:
        """Test linear restrictions jointly, by an F test under the fit's covariance.

        Parameters
        ----------
        *hypotheses : str or sequence of str
            Equations such as ``"a = 2*b"``. The name of a model term alone tests all of its coefficients. Names with
            special characters go in backticks.

        Returns
        -------
        Test

        Examples
        --------
        >>> pb.regress("wage ~ educ + region", pb.example("wages")).test("region").df
        3
        """
        return run_joint_test(self, hypotheses)

    def estimate(self, expression: str, level: float = 0.95) -> Combination:
        """Estimate a function of the coefficients, with its standard error and confidence interval.

        Parameters
        ----------
        expression : str
            Such as ``"a + 10*b"``. The standard error of a nonlinear function is by the delta method.
        level : float, default 0.95
            Confidence level.

        Returns
        -------
        Combination

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).estimate("4*educ").estimate, 3)
        2.165
        """
        return estimate_combination(self, expression, level)
