"""The results of hypothesis tests."""

import math
from dataclasses import dataclass

import polars as pl
from scipy.special import chdtrc, fdtrc

from paribus.formatting.document import BulletList, Document, Printable
from paribus.formatting.numbers import format_df, format_p_relation, format_significant


@dataclass(frozen=True, repr=False)
class Test(Printable):
    """The result of an F test.

    Attributes
    ----------
    statistic : float
        The F statistic.
    df, df_resid : float
        Its numerator and denominator degrees of freedom.
    hypotheses : tuple of str
        The null hypothesis.
    notes : tuple of str

    Examples
    --------
    >>> test = pb.regress("wage ~ educ + region", pb.example("wages")).test("region")
    >>> test.df, test.df_resid
    (3, 521)
    """

    __test__ = False  # Not a class of tests, whatever pytest infers from its name.

    statistic: float
    df: int
    df_resid: float
    hypotheses: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def p_value(self) -> float:
        """The probability of a larger statistic under the null hypothesis."""
        if self.df_resid == math.inf:
            return float(chdtrc(self.df, self.df * self.statistic))
        return float(fdtrc(self.df, self.df_resid, self.statistic))

    @property
    def phrase(self) -> str:
        """The statistic, degrees of freedom and p-value on one line."""
        if self.df_resid == math.inf:
            statistic = format_significant(self.df * self.statistic)
            return f"chi-squared = {statistic} on {self.df:,} df, {format_p_relation(self.p_value)}"
        statistic, df_resid = format_significant(self.statistic), format_df(self.df_resid)
        return f"F = {statistic} on {self.df:,} and {df_resid} df, {format_p_relation(self.p_value)}"

    def tidy(self) -> pl.DataFrame:
        """Return one row, with `hypothesis`, `statistic`, `df`, `df_resid` and `p_value`."""
        row = {"hypothesis": ", ".join(self.hypotheses), "statistic": self.statistic, "df": self.df}
        return pl.DataFrame([row | {"df_resid": float(self.df_resid), "p_value": self.p_value}])

    def build_document(self) -> Document:
        return Document("", [BulletList("Null hypothesis", self.hypotheses), self.phrase], self.notes)


@dataclass(frozen=True, repr=False)
class ChiSquaredTest(Printable):
    """The result of a chi-squared test.

    Attributes
    ----------
    name, hypothesis : str
        The test, and its null hypothesis.
    statistic : float
    df : int

    Examples
    --------
    >>> pb.regress("wage ~ educ + exper", pb.example("wages")).diagnostics().breusch_pagan.df
    2
    """

    name: str
    statistic: float
    df: int
    hypothesis: str

    @property
    def p_value(self) -> float:
        """The probability of a larger statistic under the null hypothesis."""
        return float(chdtrc(self.df, self.statistic))

    def tidy(self) -> pl.DataFrame:
        """Return one row, with `test`, `statistic`, `df` and `p_value`."""
        return pl.DataFrame([{"test": self.name, "statistic": self.statistic, "df": self.df, "p_value": self.p_value}])

    def build_document(self) -> Document:
        statistic, p_value = format_significant(self.statistic), format_p_relation(self.p_value)
        phrase = f"Chi-squared = {statistic} on {self.df:,} df, {p_value}"
        return Document(self.name, [BulletList("Null hypothesis", [self.hypothesis]), phrase])
