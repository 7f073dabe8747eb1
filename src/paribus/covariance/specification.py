"""The covariance that the arguments `vcov` and `cluster` select."""

from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from paribus.data.sources.source import Source
from paribus.design.sample.specification import resolve_keys, resolve_variable
from paribus.design.sample.time_steps import StepArgument
from paribus.errors import FormulaError
from paribus.formula.expansion import Key, format_term
from paribus.formula.node import Node
from paribus.messages import Argument
from paribus.runtime import limits

VCOV_NAMES = ("iid", "hc0", "hc1", "hc2", "hc3", "cr1", "cr2", "cr3")


@dataclass(frozen=True, kw_only=True)
class NeweyWest:
    """Newey-West standard errors, robust to heteroskedasticity and to autocorrelation within a unit.

    Parameters
    ----------
    time : str
        The column of periods or dates.
    lags : int
        The largest number of time steps over which errors may be correlated.
    unit : str, optional
        The column that identifies each series in panel data.
    step : optional
        The length of one time step, which is inferred by default. "observed" counts the periods in the data.

    Examples
    --------
    >>> vcov = pb.NeweyWest(time="year", unit="firm", lags=2)
    >>> pb.regress("inv ~ value", pb.example("grunfeld"), vcov=vcov).term_df
    19
    """

    time: str
    lags: int
    unit: str | None = None
    step: StepArgument = None

    def __post_init__(self) -> None:
        _check_lags(self.lags)


@dataclass(frozen=True, kw_only=True)
class DriscollKraay:
    """Driscoll-Kraay standard errors, robust to autocorrelation and to correlation across units.

    Parameters
    ----------
    time : str
        The column of periods or dates.
    lags : int
        The largest number of time steps over which errors may be correlated.
    step : optional
        The length of one time step, which is inferred by default. "observed" counts the periods in the data.

    Examples
    --------
    >>> vcov = pb.DriscollKraay(time="year", lags=2)
    >>> pb.regress("inv ~ value | firm", pb.example("grunfeld"), vcov=vcov).term_df
    19
    """

    time: str
    lags: int
    step: StepArgument = None

    def __post_init__(self) -> None:
        _check_lags(self.lags)


@dataclass(frozen=True, kw_only=True)
class Conley:
    """Conley standard errors, robust to spatial correlation.

    Parameters
    ----------
    lat, lon : str
        The columns of latitude and longitude, in degrees.
    km : float
        The largest great-circle distance, in kilometres, over which errors may be correlated.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> data = {name: rng.normal(size=200) for name in ("y", "x", "lat", "lon")}
    >>> fit = pb.regress("y ~ x", data, vcov=pb.Conley(lat="lat", lon="lon", km=20))
    >>> bool(fit.se["x"] > 0)
    True
    """

    lat: str
    lon: str
    km: float

    def __post_init__(self) -> None:
        if not isinstance(self.km, Real) or not 0 < self.km < float("inf"):
            raise FormulaError(f"km={self.km!r} is not a distance.", "Give a positive number of kilometres.")


def _check_lags(lags: Any) -> None:
    if not isinstance(lags, Integral) or not 0 <= int(lags) < 2**31:
        raise FormulaError(f"lags={lags!r} is not a number of steps.", "Give a whole number, zero or more.")


Vcov = str | NeweyWest | DriscollKraay | Conley
Cluster = str | list[str] | tuple[str, ...]


@dataclass(frozen=True, slots=True)
class CovarianceSpecification:
    """A covariance estimator with its columns resolved.

    Attributes
    ----------
    variables : tuple of Node
        The time and unit, or the latitude and longitude, that `kind` names.
    effective_df : bool
        Whether few effective clusters lower the degrees of freedom: with one cluster column and no `vcov`.
    """

    kind: Vcov
    clusters: tuple[Key, ...] = ()
    variables: tuple[Node, ...] = ()
    effective_df: bool = field(default=False, compare=False)
    # Whether no `vcov` was given, so that an estimator may have a default of its own.
    is_default: bool = field(default=False, compare=False)

    @property
    def vcov_argument(self) -> Vcov | None:
        """The value of `vcov` that selects this covariance."""
        return None if self.effective_df else self.kind

    @property
    def cluster_names(self) -> list[str]:
        """The value of `cluster` that selects these clusters."""
        return [key[0].value if len(key) == 1 and key[0].kind == "name" else format_term(key) for key in self.clusters]


def resolve_covariance(
    vcov: Vcov | None, cluster: Cluster | None, weighted: bool, source: Source
) -> CovarianceSpecification:
    clusters = () if cluster is None else resolve_keys("cluster", cluster, source)
    is_default, effective_df = vcov is None, vcov is None and len(clusters) == 1
    if vcov is None:
        vcov = "cr1" if clusters else "hc1" if weighted else "iid"
    elif isinstance(vcov, str) and vcov.lower() in VCOV_NAMES:
        vcov = vcov.lower()
    elif not isinstance(vcov, NeweyWest | DriscollKraay | Conley):
        raise FormulaError(
            f"There is no covariance {vcov!r}.",
            t"Choose from {', '.join(VCOV_NAMES)}, NeweyWest, DriscollKraay and Conley. "
            t"For robust standard errors use 'hc1'; to cluster, give {Argument('cluster')}.",
        )
    is_clustered = isinstance(vcov, str) and vcov.startswith("cr")
    if clusters and not is_clustered:
        raise FormulaError(
            t"The covariance {vcov!r} would ignore {Argument('cluster')}.",
            "Leave one out, or use 'cr1', 'cr2' or 'cr3'.",
        )
    if is_clustered and not clusters:
        raise FormulaError(f"The covariance {vcov!r} needs clusters.", t"Name their column with {Argument('cluster')}.")
    if len(clusters) > 1 and vcov != "cr1":
        raise FormulaError(f"The covariance {vcov!r} can cluster by one column.", "For several, use 'cr1'.")
    if len(clusters) > (limit := limits.MAX_CLUSTER_DIMENSIONS):
        raise FormulaError(f"The covariance {vcov!r} can cluster by at most {limit} columns.", "Use fewer.")
    if isinstance(vcov, str):
        return CovarianceSpecification(vcov, clusters, effective_df=effective_df, is_default=is_default)
    options = [name for name in ("time", "unit", "lat", "lon") if getattr(vcov, name, None) is not None]
    variables = tuple(resolve_variable(name, getattr(vcov, name), source) for name in options)
    return CovarianceSpecification(vcov, (), variables)
