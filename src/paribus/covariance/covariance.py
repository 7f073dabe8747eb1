"""A covariance matrix in orthonormal coordinates, and the standard errors and Wald statistics derived from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from paribus.arrays import Floats
from paribus.covariance.specification import CovarianceSpecification
from paribus.errors import EstimationError

# A variance below this fraction of the mean variance is rounding error.
_RELATIVE_TOLERANCE = 1e-12
# The share of a contrast's classical variance that single observations or clusters may determine.
MAX_DETERMINED_SHARE = 0.1


class SmallSampleCorrection(Protocol):
    """Degrees of freedom that depend on the contrasts (m, k), which are in orthonormal coordinates."""

    def compute_df(self, contrasts: Floats) -> Floats:
        """Return the degrees of freedom (m,) of each contrast's t test."""

    def compute_joint_correction(self, contrasts: Floats) -> tuple[float, float]:
        """Return the multiplier of the joint Wald F statistic, and its denominator degrees of freedom."""


class Clustering(Protocol):
    @property
    def name(self) -> str: ...

    def describe_largest_cluster(self, contrast: Floats) -> str:
        """Return the label of the cluster with the largest share of `contrast` (k,)."""


@dataclass(frozen=True, eq=False, slots=True)
class Covariance:
    """An estimated covariance of the coefficients.

    Attributes
    ----------
    orthonormal_matrix : (k, k)
        The covariance of the coefficients in orthonormal coordinates.
    df : float
        The degrees of freedom of tests, unless `small_sample` overrides them.
    error_variance : float
        The classical variance, relative to which a robust variance counts as zero.
    group_counts : mapping of str to int
        The number of clusters or periods by variable. The smallest bounds the size of a joint test.
    unit_leverage_gram : (k, k) or None
        The sum of w q q' over observations with leverage one, whose error variance no robust estimator identifies.
    small_sample_factor : float
        The degrees-of-freedom adjustment that `orthonormal_matrix` includes.
    fallbacks : tuple of (k, k)
        If the matrix can be indefinite, the covariances whose largest variance replaces a negative one.
    single_cluster_grams : tuple of (Clustering, (k, k))
        The corresponding matrix for each clustering in which a single cluster determines some directions.
    """

    specification: CovarianceSpecification
    label: str
    orthonormal_matrix: Floats
    df: float
    error_variance: float
    group_counts: Mapping[str, int] = field(default_factory=dict)
    unit_leverage_gram: Floats | None = None
    notes: tuple[str, ...] = ()
    small_sample: SmallSampleCorrection | None = None
    small_sample_factor: float = 1.0
    fallbacks: tuple[Floats, ...] = ()
    single_cluster_grams: tuple[tuple[Clustering, Floats], ...] = ()

    @property
    def is_classical(self) -> bool:
        return self.specification.kind == "iid"

    def compute_standard_errors(self, contrasts: Floats) -> Floats:
        """Return the standard errors (m,) of `contrasts` (m, k), with NaN where one cannot be estimated."""
        squared_norms = np.vecdot(contrasts, contrasts)
        if self.is_classical:
            return np.sqrt(squared_norms * (self.error_variance or np.nan))
        variances = self._compute_variances(contrasts)
        is_estimable = variances > self.zero_threshold * squared_norms
        return np.sqrt(np.where(is_estimable & ~self.find_determined(contrasts), variances, np.nan))

    def find_determined(self, contrasts: Floats) -> np.ndarray:
        """Return a mask (m,) of the contrasts that depend on one observation or one cluster."""
        mask = is_determined(self.unit_leverage_gram, contrasts)
        for _, matrix in self.single_cluster_grams:
            mask |= is_determined(matrix, contrasts)
        return mask

    @property
    def fallback_name(self) -> str:
        return "the largest one-way variance" if self.specification.clusters else "the hc1 variance"

    def has_negative_variance(self, contrasts: Floats) -> np.ndarray:
        if not self.fallbacks:
            return np.zeros(len(contrasts), bool)
        variances = np.vecdot(contrasts @ self.orthonormal_matrix, contrasts)
        return variances < -self.zero_threshold * np.vecdot(contrasts, contrasts)

    def _compute_variances(self, contrasts: Floats) -> Floats:
        variances = np.vecdot(contrasts @ self.orthonormal_matrix, contrasts)
        if (negative := self.has_negative_variance(contrasts)).any():
            rows = contrasts[negative]
            variances[negative] = np.max([np.vecdot(rows @ matrix, rows) for matrix in self.fallbacks], axis=0)
        return variances

    def compute_degrees_of_freedom(self, contrasts: Floats) -> Floats | float:
        """Return the degrees of freedom of each contrast's t test."""
        return self.df if self.small_sample is None else self.small_sample.compute_df(contrasts)

    def compute_wald_statistic(
        self, contrasts: Floats, discrepancies: Floats, stated_contrasts: Floats | None = None
    ) -> tuple[float, float]:
        """Return the F statistic and its denominator degrees of freedom. See `Restrictions` for the parameters."""
        count = len(discrepancies)
        if not self.error_variance > 0:
            raise EstimationError("The model fits every observation exactly, so there is no error variance to test by.")
        if self.is_classical:
            return float(discrepancies @ discrepancies) / count / self.error_variance, self.df
        self.check_testable(contrasts)
        if count == 1:
            matrix = self._compute_variances(contrasts)[None]
        else:
            matrix = contrasts @ self.orthonormal_matrix @ contrasts.T
        if self.fallbacks and np.linalg.eigvalsh(matrix)[0] <= self.zero_threshold:
            raise EstimationError(
                "The covariance of the restrictions is not positive definite.",
                "Test one term at a time, or cluster by one column.",
            )
        statistic = compute_quadratic_form(matrix, discrepancies, self.zero_threshold)
        if stated_contrasts is not None and self.specification.effective_df:
            contrasts = stated_contrasts
        scale, df = self.small_sample.compute_joint_correction(contrasts) if self.small_sample else (1.0, self.df)
        return scale * statistic / count, df

    def check_testable(self, contrasts: Floats) -> None:
        """Raise EstimationError if the observations or clusters cannot support a joint test of `contrasts`."""
        if self.group_counts and len(contrasts) >= (group_count := min(self.group_counts.values())):
            raise EstimationError(
                f"{len(contrasts)} restrictions cannot be tested with {group_count} clusters or periods, "
                f"which allow at most {group_count - 1}.",
                "Test fewer at once.",
            )
        if _has_determined_combination(self.unit_leverage_gram, contrasts):
            raise EstimationError(
                "The test depends on a level or cell with one observation or one cluster, "
                "whose variance robust standard errors cannot estimate.",
                "Merge that level with another.",
            )
        for shares, matrix in self.single_cluster_grams:
            if _has_determined_combination(matrix, contrasts):
                raise EstimationError(
                    f"The test depends on one cluster of {shares.name}, "
                    "whose variance clustered standard errors cannot estimate.",
                    "Test terms that vary in several clusters.",
                )

    @property
    def zero_threshold(self) -> float:
        mean_variance = self.orthonormal_matrix.trace() / max(len(self.orthonormal_matrix), 1)
        return _RELATIVE_TOLERANCE * max(self.error_variance, mean_variance) or np.inf


def compute_quadratic_form(matrix: Floats, discrepancies: Floats, min_pivot: float = 0.0) -> float:
    """Return Wald's chi-squared statistic d' V⁻¹ d, for `discrepancies` d with covariance `matrix` V."""
    factor, status = dpotrf(matrix, lower=1)
    if status or factor.diagonal().min() ** 2 <= min_pivot:
        raise EstimationError(
            "The covariance of the restrictions is singular, as when a term varies in few clusters.",
            "Test fewer terms at once, or use another covariance.",
        )
    standardized = dtrtrs(factor, discrepancies, lower=1)[0]
    return float(standardized @ standardized)


def is_determined(matrix: Floats | None, contrasts: Floats) -> np.ndarray:
    """Return a mask (m,) of the contrasts with over MAX_DETERMINED_SHARE of their classical variance in `matrix`."""
    if matrix is None:
        return np.zeros(len(contrasts), bool)
    return np.vecdot(contrasts @ matrix, contrasts) > (MAX_DETERMINED_SHARE + 1e-9) * np.vecdot(contrasts, contrasts)


def _has_determined_combination(matrix: Floats | None, contrasts: Floats) -> bool:
    """Whether `is_determined` holds for any combination of the orthonormal contrasts."""
    return matrix is not None and np.linalg.eigvalsh(contrasts @ matrix @ contrasts.T)[-1] > MAX_DETERMINED_SHARE + 1e-9
