"""The one class of fitted model. Each method calls a function of the package that does the work."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from paribus.api.inferential import Inferential
from paribus.api.predictive import Predictive
from paribus.arrays import Floats
from paribus.covariance.specification import Cluster, Vcov
from paribus.models.estimator import Operation
from paribus.models.fitting import with_covariance
from paribus.models.result import FitResult
from paribus.models.wald import ChiSquaredTest, Test
lazy from paribus.inference.compare import ErrorComparison, compare_errors
lazy from paribus.inference.instruments import run_overidentification_test, run_wu_hausman_test
lazy from paribus.inference.resampling.bootstrap import Bootstrap, run_bootstrap
lazy from paribus.inference.resampling.draws import Jackknife
lazy from paribus.inference.resampling.jackknife import run_jackknife
lazy from paribus.inference.resampling.permutation import PermutationTest, run_permutation_test
lazy from paribus.inference.resampling.wild import WildTest, run_wild_bootstrap
lazy from paribus.models.anderson_rubin import AndersonRubin, compute_anderson_rubin_set
lazy from paribus.models.foreign_names import make_attribute_error
lazy from paribus.models.panel.random_effects import get_variance_components
lazy from paribus.postestimation.diagnostics.diagnostics import Diagnostics, compute_diagnostics
lazy from paribus.postestimation.diagnostics.glm import compute_glm_diagnostics
lazy from paribus.postestimation.explanation.explain import Explanation, explain_fit
lazy from paribus.postestimation.marginal_effects.margins import Margins, compute_margins
lazy from paribus.postestimation.marginal_effects.slopes import Slopes, compute_slopes
lazy from paribus.postestimation.prediction.augment import FixedEffects, augment_rows, compute_row_values
lazy from paribus.postestimation.prediction.model import FitModel
lazy from paribus.postestimation.sensitivity import Sensitivity, compute_sensitivity
lazy from paribus.postestimation.standardized import Standardized, standardize_coefficients
lazy from paribus.postestimation.validation.cross_validation import cross_validate_fit
lazy from paribus.postestimation.validation.scores import Score
lazy from paribus.reporting.report.report import write_report


class Fit(Inferential, FitResult, Predictive):
    """A fitted model.

    `regress`, `glm`, `between` and `random_effects` return one. It is immutable and picklable, and prints as its
    summary, which is HTML in Jupyter.

    Examples
    --------
    >>> fit = pb.regress("wage ~ educ + exper", pb.example("wages"))
    >>> fit.terms
    ('(Intercept)', 'educ', 'exper')
    """

    if not TYPE_CHECKING:  # A type checker would accept every attribute name.

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # Raises the original error.
            raise make_attribute_error(name, dir(type(self)))

    @property
    def fitted(self) -> Floats:
        """The fitted values, as a read-only array with a value for each input row, and NaN for a dropped row.

        Each access computes it from the data, as `augment` does.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).fitted[:2].round(2).tolist()
        [5.05, 5.59]
        """
        return compute_row_values(self, "fitted")

    @property
    def residuals(self) -> Floats:
        """The residuals, as a read-only array with a value for each input row, and NaN for a dropped row.

        Each access computes it from the data, as `augment` does.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).residuals[:2].round(2).tolist()
        [-1.95, -2.35]
        """
        return compute_row_values(self, "residual")

    def standardized(self) -> Standardized:
        """Express each slope in standard deviations, as Stata's `beta` option does.

        The slope, its standard error and its confidence interval are multiplied by sd(column) / sd(outcome). The
        standard deviations are those of the weighted sample, before any effect is absorbed. A dummy or an interaction
        is scaled as one column.

        Returns
        -------
        Standardized

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).standardized().tidy()["estimate"].item(), 3)
        0.406
        """
        return standardize_coefficients(self)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write a report with the table, its interpretation, plots, diagnostics and the call.

        The plots hold values of individual observations, so share the file only with those who may see the data.

        Parameters
        ----------
        path : str or path-like
            The file to write: `.html`, which works offline, or `.docx`, whose figures need what `plot.save` needs
            for PNG.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).report("wages.html")
        """
        write_report(self, path)

    def with_vcov(self, vcov: Vcov | None = None, cluster: Cluster | None = None) -> Fit:
        """Compute other standard errors for the same estimates.

        Parameters
        ----------
        vcov, cluster : optional
            As in `regress`. A cluster-robust `vcov` keeps the fit's clusters unless `cluster` is given.

        Returns
        -------
        Fit

        Examples
        --------
        >>> fit = pb.regress("wage ~ educ", pb.example("wages"))
        >>> round(fit.se["educ"], 4), round(fit.with_vcov("hc1").se["educ"], 4)
        (0.0532, 0.0613)
        """
        return with_covariance(self, vcov, cluster)

    def compare_errors(
        self, term: str, vcovs: Sequence[Vcov] | None = None, cluster: Cluster | None = None
    ) -> ErrorComparison:
        """Compare one term's standard error, confidence interval and p-value across covariance estimators.

        Parameters
        ----------
        term : str
            Name of the coefficient.
        vcovs : sequence, optional
            Values of `vcov`. The default is every usual estimator that suits the fit.
        cluster : str or list of str, optional
            The clusters. The default is the fit's.

        Returns
        -------
        ErrorComparison

        Examples
        --------
        >>> fit = pb.regress("wage ~ educ", pb.example("wages"))
        >>> fit.compare_errors("educ", ["iid", "hc3"]).tidy()["std_error"].round(4).to_list()
        [0.0532, 0.0619]
        """
        return compare_errors(self, term, vcovs, cluster)

    def _get_predictive_model(self) -> FitModel:
        return FitModel(self)

    def cross_validate(
        self,
        folds: int | str = 10,
        *,
        group: str | bool | None = None,
        time: str | None = None,
        seed: int | None = None,
    ) -> Score:
        """Measure the accuracy of predictions on observations that are held out of the fit, fold by fold.

        The result equals that of refitting on each training fold, with the fit's knots and other learned bases.

        Parameters
        ----------
        folds : int or str, default 10
            The number of random folds, a column of fold labels, or "loo" to leave out each observation or group.
        group : str or False, optional
            A column whose groups stay in one fold. The default is the fit's first cluster or its panel's group, and
            False ignores those.
        time : str, optional
            A column whose times are cut into `folds` + 1 blocks. Each block is predicted from the earlier ones.
        seed : int, optional
            Fixes random folds. Without it one is chosen, and the result records it.

        Returns
        -------
        Score

        Examples
        --------
        >>> fit = pb.regress("wage ~ educ + exper", pb.example("wages"))
        >>> round(fit.r2, 3), round(fit.cross_validate("loo").r2, 3)
        (0.225, 0.215)
        """
        return cross_validate_fit(self, folds, group, time, seed)

    def augment(self, path: str | os.PathLike[str] | None = None) -> pl.DataFrame:
        """Compute the fitted value and residual of each input row.

        In a between fit each row has its group's values. With random effects, `fitted` leaves out the group's
        effect, so `residual` includes it.

        Parameters
        ----------
        path : str or path-like, optional
            A CSV or Parquet file to stream the rows to. The returned frame is then empty.

        Returns
        -------
        polars.DataFrame
            Columns `fitted` and `residual`, which are null where the row was dropped.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).augment().shape
        (526, 2)
        """
        return augment_rows(self, path)

    def fixed_effects(self) -> Mapping[str, pl.DataFrame]:
        """Recover the absorbed fixed effects.

        The first effect carries the constant. In each other, the first level of each connected component is zero.

        Returns
        -------
        mapping of str to polars.DataFrame
            For each effect, the columns `level` and `estimate`, and one for each varying slope.

        Examples
        --------
        >>> pb.regress("inv ~ value | firm", pb.example("grunfeld")).fixed_effects()["firm"].shape
        (10, 2)
        """
        return FixedEffects(self)

    def bootstrap(
        self, draws: int = 999, *, method: str = "pairs", cluster: Cluster | None = None, seed: int | None = None
    ) -> Bootstrap:
        """Estimate the model again on resampled data, for standard errors, confidence intervals and joint tests.

        Parameters
        ----------
        draws : int, default 999
            Number of resamples.
        method : {"pairs", "wild", "residual"}, default "pairs"
            Draw observations or whole clusters; multiply their residuals by random signs; or draw residuals.
        cluster : str, optional
            The column whose groups are resampled. The default is the fit's.
        seed : int, optional
            Fixes the draws. Without it one is chosen, and the result records it.

        Returns
        -------
        Bootstrap

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).bootstrap(seed=1).se["educ"], 2)
        0.06
        """
        return run_bootstrap(self, draws, method, cluster, seed)

    def jackknife(self, cluster: Cluster | None = None) -> Jackknife:
        """Leave out each observation, or each cluster, in turn.

        Parameters
        ----------
        cluster : str, optional
            The column whose groups are left out. The default is the fit's clusters or random-effects groups, if any.

        Returns
        -------
        Jackknife

        Examples
        --------
        >>> round(pb.regress("wage ~ educ", pb.example("wages")).jackknife().se["educ"], 3)
        0.062
        """
        return run_jackknife(self, cluster)

    def permutation_test(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        draws: int = 999,
        replace: bool = False,
        within: str | None = None,
        seed: int | None = None,
    ) -> PermutationTest:
        """Test that terms are zero by permuting the residuals of the model without them.

        Parameters
        ----------
        terms : str or sequence of str, optional
            The terms to test. The default is all slopes.
        draws : int, default 999
            Number of permutations.
        replace : bool, default False
            Draw the residuals with replacement, which is a bootstrap under the null hypothesis.
        within : str, optional
            A column. Residuals are permuted only within its groups.
        seed : int, optional
            Fixes the draws.

        Returns
        -------
        PermutationTest

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).permutation_test("educ", seed=1).p_value
        0.001
        """
        return run_permutation_test(self, terms, draws, replace, within, seed)

    def wild_bootstrap(
        self,
        hypothesis: str,
        *,
        draws: int = 9999,
        weights: str | None = None,
        cluster: Cluster | None = None,
        level: float = 0.95,
        seed: int | None = None,
    ) -> WildTest:
        """Test one restriction by the wild bootstrap with the null hypothesis imposed, which suits few clusters.

        Parameters
        ----------
        hypothesis : str
            Such as ``"x = 0"``.
        draws : int, default 9999
            Number of resamples.
        weights : {"rademacher", "webb"}, optional
            Distribution of the multipliers. The default is "webb" under 12 clusters.
        cluster : str, optional
            The column whose groups share a multiplier. The default is the fit's; without one, each observation has
            its own.
        level : float, default 0.95
            Confidence level of the interval, which holds the values that the test does not reject.
        seed : int, optional
            Fixes the draws.

        Returns
        -------
        WildTest

        Examples
        --------
        >>> fit = pb.regress("lwage ~ union | nr", pb.example("wage_panel"), cluster="nr")
        >>> fit.wild_bootstrap("union = 0", seed=1).p_value < 0.05
        True
        """
        return run_wild_bootstrap(self, hypothesis, draws, weights, cluster, level, seed)

    def explain(
        self, level: float = 0.95, *, labels: Mapping[str, str] | None = None, units: Mapping[str, str] | None = None
    ) -> Explanation:
        """Interpret each variable, the intercept and the goodness of fit in sentences.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level of the intervals.
        labels : dict, optional
            The text for each variable, such as ``{"educ": "education"}``, or for a level, as in
            ``{"female[1]": "women"}``. The default is the labels of a Stata, SPSS or SAS file.
        units : dict, optional
            The unit of each variable, in the plural, such as ``{"educ": "years"}``.

        Returns
        -------
        Explanation

        Examples
        --------
        >>> "educ" in str(pb.regress("wage ~ educ", pb.example("wages")).explain())
        True
        """
        return explain_fit(self, level, labels, units)

    def margins(
        self, *factors: str, by: str | Iterable[str] | None = None, at: Mapping[str, Any] | None = None
    ) -> Margins:
        """Compute predictive margins: the average prediction, with some variables set alike in every observation.

        Parameters
        ----------
        *factors : str
            Factors or dummy variables, which are set to each combination of their levels.
        by : str or list of str, optional
            Columns within whose groups to average.
        at : dict, optional
            Values to give every observation, such as ``{"age": [30, 50]}``. Each combination is taken.

        Returns
        -------
        Margins

        Examples
        --------
        >>> fit = pb.regress("wage ~ educ + female", pb.example("wages"))
        >>> fit.margins("female").tidy()["estimate"].round(2).to_list()
        [6.99, 4.71]
        """
        return compute_margins(self, factors, by, at)

    def slopes(
        self,
        by: str | Iterable[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        variables: str | Iterable[str] | None = None,
    ) -> Slopes:
        """Compute average marginal effects: each variable's slope or contrast, through all of its terms.

        Parameters
        ----------
        by : str or list of str, optional
            Columns within whose groups to average.
        at : dict, optional
            Values to give every observation first, such as ``{"age": [30, 50]}``. Each combination is taken.
        variables : str or list of str, optional
            The variables whose slopes to compute. The default is all.

        Returns
        -------
        Slopes

        Examples
        --------
        >>> fit = pb.regress("wage ~ exper + I(exper^2)", pb.example("wages"))
        >>> fit.slopes(at={"exper": [0, 40]}).tidy()["estimate"].round(2).to_list()
        [0.3, -0.19]
        """
        return compute_slopes(self, by, at, variables)

    def sensitivity(
        self,
        term: str,
        benchmark: str | Sequence[str] | None = None,
        *,
        times: float | Sequence[float] = (1, 2, 3),
        reduction: float = 1.0,
        level: float = 0.95,
    ) -> Sensitivity:
        """Find how strong an omitted variable must be to overturn a coefficient (Cinelli and Hazlett 2020).

        Parameters
        ----------
        term : str
            Name of the coefficient.
        benchmark : str or list of str, optional
            A control, or several taken together, against which to bound the omitted variable.
        times : float or sequence of float, default (1, 2, 3)
            How many times as strong as the benchmark the omitted variable is.
        reduction : float, default 1.0
            The share of the coefficient that it has to remove.
        level : float, default 0.95
            Confidence level.

        Returns
        -------
        Sensitivity

        Examples
        --------
        >>> fit = pb.regress("wage ~ educ + exper", pb.example("wages"))
        >>> round(fit.sensitivity("educ").robustness_value, 2)
        0.4
        """
        return compute_sensitivity(self, term, benchmark, times=times, reduction=reduction, level=level)

    def diagnostics(self) -> Diagnostics:
        """Check for multicollinearity, outliers, influence, heteroskedasticity and a wrong functional form.

        A generalized linear model is checked for overdispersion and calibration instead, and has an ROC curve.

        Returns
        -------
        Diagnostics

        Examples
        --------
        >>> pb.regress("wage ~ educ + exper", pb.example("wages")).diagnostics().breusch_pagan.p_value < 0.05
        True
        """
        return compute_diagnostics(self) if self.method.is_least_squares else compute_glm_diagnostics(self)

    @property
    def first_stage(self) -> Mapping[str, Fit]:
        """Each endogenous term's fit on the controls and instruments; empty without instruments.

        Examples
        --------
        >>> pb.regress("wage ~ 1 | educ ~ exper", pb.example("wages")).first_stage["educ"].terms
        ('(Intercept)', 'exper')
        """
        return self.method.first_stages

    def anderson_rubin(self, level: float = 0.95) -> AndersonRubin:
        """Compute the Anderson-Rubin confidence set of the one endogenous term, valid under weak instruments.

        Parameters
        ----------
        level : float, default 0.95
            Confidence level.

        Returns
        -------
        AndersonRubin

        Examples
        --------
        >>> len(pb.regress("wage ~ 1 | educ ~ exper", pb.example("wages")).anderson_rubin().tidy())
        1
        """
        self.method.require(Operation.INSTRUMENT_TESTS, "The Anderson-Rubin confidence set")
        return compute_anderson_rubin_set(self, level)

    def overidentification(self) -> ChiSquaredTest:
        """Test the overidentifying restrictions: Sargan's test under `iid`, and Hansen's J otherwise.

        Returns
        -------
        ChiSquaredTest

        Examples
        --------
        >>> pb.regress("wage ~ 1 | educ ~ exper + female", pb.example("wages")).overidentification().df
        1
        """
        self.method.require(Operation.INSTRUMENT_TESTS, "The test of overidentifying restrictions")
        return run_overidentification_test(self)

    def wu_hausman(self) -> Test:
        """Test that the instrumented terms are exogenous, under the fit's covariance.

        Returns
        -------
        Test

        Examples
        --------
        >>> pb.regress("wage ~ 1 | educ ~ exper", pb.example("wages")).wu_hausman().df
        1
        """
        self.method.require(Operation.INSTRUMENT_TESTS, "The Wu-Hausman test")
        return run_wu_hausman_test(self)

    @property
    def variance_components(self) -> Mapping[str, float]:
        """With random effects, the variances of the "group" effect and of the "idiosyncratic" error.

        Examples
        --------
        >>> list(pb.random_effects("inv ~ value", pb.example("grunfeld"), group="firm").variance_components)
        ['group', 'idiosyncratic']
        """
        return get_variance_components(self.method).to_mapping()

    @property
    def theta(self) -> pl.DataFrame:
        """With random effects, each group's `level`, its `rows`, and the share `theta` of its mean that is removed.

        Examples
        --------
        >>> pb.random_effects("inv ~ value", pb.example("grunfeld"), group="firm").theta.columns
        ['level', 'rows', 'theta']
        """
        return get_variance_components(self.method).build_theta_frame()
