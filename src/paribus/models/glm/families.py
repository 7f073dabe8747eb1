"""The likelihood of each family as a function of the outcome y and the linear predictor eta."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from paribus.arrays import Floats
from paribus.errors import FormulaError, suggest_names
from paribus.messages import Argument


class LikelihoodTerms(NamedTuple):
    """Each row's log-likelihood, less any part that is free of eta, with its derivative and its information."""

    kernel: Floats
    score: Floats
    information: Floats


@dataclass(frozen=True)
class Family(ABC):
    """An exponential family with its link.

    Attributes
    ----------
    name, title : str
        The value of `family=`, and the model's name in summaries.
    link_name, ratio_name : str
        The link, and what an exponentiated coefficient is, if anything.
    support : str
        The valid outcomes, in words.
    is_canonical : bool
        Whether the observed information equals the expected.
    is_binary : bool
        Whether the outcome is bounded by one.
    extra_parameter_count : int
        The parameters of the likelihood beside those of the linear predictor.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    support: ClassVar[str]
    link_name: ClassVar[str] = "log"
    ratio_name: ClassVar[str] = "rate ratio"
    default_vcov: ClassVar[str] = "iid"
    is_canonical: ClassVar[bool] = False
    is_binary: ClassVar[bool] = False
    extra_parameter_count: ClassVar[int] = 0

    def apply_link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def apply_inverse_link(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def differentiate_mean(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return the first and second derivatives of the mean with respect to eta."""
        return (mean := np.exp(eta)), mean

    def get_eta_limits(self, outcome_mean: float) -> tuple[float, float]:
        """Return the values of eta beyond which an outcome at a bound has under 1e-12 of the typical information."""
        return math.log(outcome_mean) - 27.6, math.inf

    def find_invalid(self, y: Floats) -> np.ndarray:
        return y < 0

    @abstractmethod
    def compute_terms(self, y: Floats, eta: Floats, *, observed: bool) -> LikelihoodTerms:
        """`observed` selects the observed information, rather than the expected."""

    @abstractmethod
    def compute_saturated_kernel(self, y: Floats) -> Floats:
        """Return the kernel at a mean of y."""

    @abstractmethod
    def compute_constant(self, y: Floats) -> Floats:
        """Return the log-likelihood less the kernel, at a dispersion of one."""


class Poisson(Family):
    name, title, support = "poisson", "Poisson", "zero or positive"
    default_vcov, is_canonical = "hc1", True

    def compute_terms(self, y: Floats, eta: Floats, *, observed: bool) -> LikelihoodTerms:
        mean = np.exp(eta)
        return LikelihoodTerms(y * eta - mean, y - mean, mean)

    def compute_saturated_kernel(self, y: Floats) -> Floats:
        return _compute_x_log_x(y) - y

    def compute_constant(self, y: Floats) -> Floats:
        return -_compute_log_gamma(y, 1)


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """The variance is mean + alpha * mean^2."""

    name, title, support = "negative_binomial", "Negative binomial", "counts: whole numbers, zero or positive"
    extra_parameter_count = 1

    # The default stands for zero: alpha * mean is negligible for any count, so the likelihood is Poisson's.
    alpha: float = 1e-30

    def find_invalid(self, y: Floats) -> np.ndarray:
        return (y < 0) | (y != np.floor(y))

    def compute_terms(self, y: Floats, eta: Floats, *, observed: bool) -> LikelihoodTerms:
        mean = np.exp(eta)
        inflation = 1 + self.alpha * mean
        information = mean * (1 + self.alpha * y) / inflation**2 if observed else mean / inflation
        kernel = y * eta - (y + 1 / self.alpha) * np.log1p(self.alpha * mean)
        return LikelihoodTerms(kernel, (y - mean) / inflation, information)

    def compute_saturated_kernel(self, y: Floats) -> Floats:
        return _compute_x_log_x(y) - (y + 1 / self.alpha) * np.log1p(self.alpha * y)

    def compute_constant(self, y: Floats) -> Floats:
        shape = 1 / self.alpha
        return -special.betaln(y + 1, shape) - np.log(y + shape) + y * math.log(self.alpha)

    def compute_alpha_score(self, y: Floats, eta: Floats) -> Floats:
        """Return the derivative of the log-likelihood with respect to log(alpha)."""
        shape, mean = 1 / self.alpha, np.exp(eta)
        deviation = (y - mean) / (shape + mean)
        if shape < 1e3:
            digammas = special.digamma(y + shape) - special.digamma(shape)
            return shape * (np.log1p(mean / shape) - digammas + deviation)
        # The difference of digammas cancels at a large shape, so use their asymptotic series.
        remainder = y / (y + shape) * (1 / 2 + (1 / shape + 1 / (y + shape)) / 12)
        return shape * (deviation - np.log1p(deviation)) - remainder


class Gamma(Family):
    name, title, support, ratio_name = "gamma", "Gamma", "positive", "ratio of means"
    default_vcov, extra_parameter_count = "hc1", 1

    def find_invalid(self, y: Floats) -> np.ndarray:
        return y <= 0

    def compute_terms(self, y: Floats, eta: Floats, *, observed: bool) -> LikelihoodTerms:
        ratio = y * np.exp(-eta)
        return LikelihoodTerms(-ratio - eta, ratio - 1, ratio if observed else np.ones(len(y)))

    def compute_saturated_kernel(self, y: Floats) -> Floats:
        return -1 - np.log(y)

    def compute_constant(self, y: Floats) -> Floats:
        return np.zeros(len(y))


class Binomial(Family):
    support, is_binary = "0 or 1, a fraction between them, or a factor with two levels", True

    def find_invalid(self, y: Floats) -> np.ndarray:
        return (y < 0) | (y > 1)

    def compute_saturated_kernel(self, y: Floats) -> Floats:
        return _compute_x_log_x(y) + _compute_x_log_x(1 - y)

    def compute_constant(self, y: Floats) -> Floats:
        return np.zeros(len(y))

    @abstractmethod
    def compute_curvature(self, eta: Floats) -> Floats:
        """Return the mean's second derivative over its first, which sets the incidental-parameter bias."""


class Logit(Binomial):
    name, title, link_name, ratio_name, is_canonical = "logit", "Logit", "logit", "odds ratio", True

    def apply_link(self, mean: Floats) -> Floats:
        return special.logit(mean)

    def apply_inverse_link(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def differentiate_mean(self, eta: Floats) -> tuple[Floats, Floats]:
        slope = special.expit(eta) * special.expit(-eta)
        return slope, slope * self.compute_curvature(eta)

    def compute_curvature(self, eta: Floats) -> Floats:
        return -np.tanh(eta / 2)

    def get_eta_limits(self, outcome_mean: float) -> tuple[float, float]:
        return -27.6, 27.6

    def compute_terms(self, y: Floats, eta: Floats, *, observed: bool) -> LikelihoodTerms:
        # In terms of the smaller probability, which keeps its digits in both tails.
        magnitude, is_positive = np.abs(eta), eta > 0
        odds = np.exp(-magnitude)
        larger = 1 / (1 + odds)
        smaller, distance = odds * larger, y - is_positive
        kernel = distance * eta + np.log(larger)
        return LikelihoodTerms(kernel, distance + (2.0 * is_positive - 1) * smaller, smaller * larger)


class Probit(Binomial):
    name, title, link_name, ratio_name = "probit", "Probit", "probit", ""

    def apply_link(self, mean: Floats) -> Floats:
        return special.ndtri(mean)

    def apply_inverse_link(self, eta: Floats) -> Floats:
        return special.ndtr(eta)

    def differentiate_mean(self, eta: Floats) -> tuple[Floats, Floats]:
        density = np.exp(-(eta**2) / 2) / math.sqrt(2 * math.pi)
        return density, -eta * density

    def compute_curvature(self, eta: Floats) -> Floats:
        return -eta

    def get_eta_limits(self, outcome_mean: float) -> tuple[float, float]:
        return -7.5, 7.5

    def compute_terms(self, y: Floats, eta: Floats, *, observed: bool) -> LikelihoodTerms:
        log_event, log_other = special.log_ndtr(eta), special.log_ndtr(-eta)
        log_density = -(eta**2 + math.log(2 * math.pi)) / 2
        event, other = np.exp(log_density - log_event), np.exp(log_density - log_other)  # Inverse Mills ratios.
        information = y * event * (event + eta) + (1 - y) * other * (other - eta) if observed else event * other
        return LikelihoodTerms(y * log_event + (1 - y) * log_other, y * event - (1 - y) * other, information)


FAMILIES = frozendict({family.name: family for family in (Poisson(), Logit(), Probit(), NegativeBinomial(), Gamma())})


def get_family(name: object) -> Family:
    if (key := str(name).lower().replace("-", "_")) not in FAMILIES:
        fix = "For a binary outcome, give 'logit' or 'probit'." if key == "binomial" else suggest_names(key, FAMILIES)
        raise FormulaError(t"{Argument('family', name)} is not a family.", fix)
    return FAMILIES[key]


def _compute_x_log_x(values: Floats) -> Floats:
    return values * np.log(values + (values == 0))


def _compute_log_gamma(values: Floats, shift: float) -> Floats:
    """Return log(gamma(values + shift)), from a table if the values are small counts."""
    if (largest := values.max(initial=0)) < len(values) / 4 and ((counts := values.astype(np.intp)) == values).all():
        return special.gammaln(np.arange(int(largest) + 1) + shift).take(counts)
    return special.gammaln(values + shift)
