"""The equivalents of the attributes that statsmodels, linearmodels, fixest and pyfixest give a fitted model."""

from collections.abc import Iterable

from paribus.errors import UnavailableAttributeError, suggest_names

_FOREIGN_NAMES = {
    "fit.coef": "params coefficients coefs coef_ beta",
    "fit.coef['(Intercept)']": "intercept intercept_",
    "fit.se": "bse std_errors stderr",
    "fit.t": "tvalues tstats tstat",
    "fit.p": "pvalues pvalue p_values",
    "fit.residuals": "resid resids residual",
    "fit.fitted": "fittedvalues fitted_values",
    "fit.n": "nobs N",
    "fit.confint()": "conf_int",
    "fit.vcov": "cov_params cov",
    "fit.r2": "rsquared r_squared",
    "fit.adj_r2": "rsquared_adj adj_r_squared ar2",
    "fit.within_r2": "rsquared_within r2_within wr2",
    "fit.rss": "ssr resid_ss",
    "fit.tss": "centered_tss total_ss",
    "fit.root_mse": "sigma",
    "fit.root_mse**2": "mse_resid scale s2",
    "fit.loglik": "llf logLik",
    "fit.f.statistic": "fvalue",
    "fit.f.p_value": "f_pvalue",
    "fit.f.df": "df_model",
    "fit.f": "f_statistic",
    "fit.df_resid": "df_residual",
    "fit.terms": "exog_names coefnames",
    "fit.omitted": "collin_var",
    "fit.tidy()": "coeftable",
    "fit.glance()": "fitstat",
    "fit.summary()": "summary2",
    "fit.test('x = 0')": "f_test t_test wald_test",
    "fit.predict(data, 'confidence')": "get_prediction",
    "fit.with_vcov('hc1')": "get_robustcov_results",
    "fit.with_vcov('hc0').se": "HC0_se",
    "fit.with_vcov('hc1').se": "HC1_se",
    "fit.with_vcov('hc2').se": "HC2_se",
    "fit.with_vcov('hc3').se": "HC3_se",
    "fit.diagnostics()": "get_influence outlier_test",
    "fit.slopes()": "get_margeff",
    "fit.fixed_effects()": "fixef estimated_effects",
    "fit.wild_bootstrap('x = 0')": "wildboottest",
    "pb.anova(small, large)": "compare_f_test anova",
    "pb.table(fit)": "etable",
    "pb.plot.coefficients(fit)": "coefplot iplot",
    "the result of regress() as it is, since it is already fitted": "fit",
}
_EQUIVALENTS = frozendict({name: ours for ours, names in _FOREIGN_NAMES.items() for name in names.split()})


def make_attribute_error(name: str, attributes: Iterable[str]) -> UnavailableAttributeError:
    """Return the error for an unknown attribute of a fit, with its equivalent or the closest of `attributes`."""
    if name in _EQUIVALENTS:
        fix = f"Use {_EQUIVALENTS[name]}."
    else:
        fix = suggest_names(name, (attribute for attribute in attributes if not attribute.startswith("_")))
    return UnavailableAttributeError(f"A fit has no attribute {name!r}.", fix)
