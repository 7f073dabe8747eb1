"""What distinguishes one kind of fit from another. Code outside `models` asks an `Estimator`, and never its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Self

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.design.sample.levels import Grouping
from paribus.errors import EstimationError, UnavailableAttributeError
from paribus.messages import Argument, Call, Message, Text
from paribus.models.solution import LeastSquaresSolution, RowFunction
from paribus.models.wald import Test
lazy from paribus.models.linear import solve_linear_model

if TYPE_CHECKING:
    from paribus.models.fitting import ModelSolver
    from paribus.models.glm.families import Family
    from paribus.models.result import FitResult


class Operation(Enum):
    """The kinds of post-estimation work that are valid for some estimators only."""

    ADDED_VARIABLE_PLOT = auto()
    EXCEL_LAYOUT = auto()
    # The wild bootstrap and the jackknife, which hold the regressors' projection fixed.
    FIXED_DESIGN_RESAMPLING = auto()
    INSTRUMENT_TESTS = auto()
    # Hausman's test takes such a fit as the one that is consistent under both hypotheses.
    HAUSMAN_BASELINE = auto()
    PREDICTION_INTERVAL = auto()
    PREDICTION_PLOT = auto()
    RESIDUAL_DIAGNOSTICS = auto()
    # The residual bootstrap and permutation tests, which move residuals between observations.
    RESIDUAL_EXCHANGE = auto()
    # The jackknife, whose deletion formulas are exact for least squares alone.
    ROW_DELETION = auto()
    SENSITIVITY = auto()
    STANDARDIZATION = auto()
    # ANOVA tables, in which explained and residual sums of squares add up and compare across models.
    SUMS_OF_SQUARES = auto()


@dataclass(frozen=True, slots=True)
class Likelihood:
    """The statistics of a fit by maximum likelihood. See the properties of `Fit` with the same names."""

    loglik: float
    parameter_count: int
    deviance: float
    null_deviance: float
    pseudo_r2: float
    dispersion: float
    iterations: int


class Estimator:
    """Ordinary least squares, and the base class of every other estimator.

    An instance belongs to one fit, and holds what that estimator adds to the least squares solution.

    Attributes
    ----------
    name : str
        The value of `Fit.estimator`.
    short_name, title, stata_title : str
        Its labels in a table of models, in the summary, and in Stata's layout.
    function_name : str
        The public function that fits it.
    observation_noun : str
        What one observation of the fit is.
    transforms_rows : bool
        Whether least squares runs on transformed rows, whose sums of squares compare with no other fit's.
    few_cluster_method : str
        The method of `Fit` to recommend when there are few clusters.
    family : Family or None
        The distribution and the link of a generalized linear model.
    unsupported : mapping of Operation to (str, str)
        The reason that each unsupported operation is invalid, and the alternative.
    """

    name: str = "least squares"
    short_name: str = "OLS"
    title: str = "Ordinary least squares (OLS)"
    stata_title: str = "Linear regression"
    function_name: ClassVar[str] = "regress"
    observation_noun: ClassVar[str] = "observation"
    transforms_rows: ClassVar[bool] = False
    few_cluster_method: ClassVar[str] = "wild_bootstrap"
    is_least_squares: ClassVar[bool] = True
    has_likelihood: ClassVar[bool] = True
    unsupported: ClassVar[frozendict[Operation, tuple[Text, Text]]] = frozendict(
        {
            Operation.INSTRUMENT_TESTS: ("it needs instruments", "Write them as in y ~ controls | price ~ cost."),
            Operation.HAUSMAN_BASELINE: ("it absorbs no group effects", "Absorb the groups, as in y ~ x | id."),
        }
    )

    default_vcov: str = "iid"
    family: Family | None = None
    first_stages: Mapping[str, Any] = frozendict()
    instrument_tests: Mapping[str, Test] = frozendict()

    @property
    def is_ols(self) -> bool:
        """Whether it is the estimator that a reader assumes, so that a table need not name it."""
        return self.short_name == Estimator.short_name

    def supports(self, operation: Operation) -> bool:
        return operation not in self.unsupported

    def require(self, operation: Operation, operation_name: Text) -> None:
        """Raise an `EstimationError` that names the operation and the estimator, unless it is supported."""
        if not self.supports(operation):
            reason, alternative = self.unsupported[operation]
            raise EstimationError(t"{operation_name} does not suit this {self.name} fit: {reason}.", alternative)

    def get_likelihood(self) -> Likelihood:
        raise UnavailableAttributeError(
            f"This {self.name} fit is not a generalized linear model.",
            t"Fit one with {Call('glm')} and {Argument('family')}.",
        )

    def with_inference(self, result: FitResult) -> Self:
        """Return this estimator with whatever depends on the covariance of `result` computed again."""
        return self

    def make_solver(self) -> ModelSolver:
        """Return the function that fits this estimator to another sample."""
        return solve_linear_model

    def get_call_arguments(self) -> dict[str, object]:
        """Return the keyword arguments of `function_name` that `regress` does not have."""
        return {}

    def get_statistics(self) -> dict[str, float]:
        """Return the columns that it adds to `Fit.glance`."""
        return {}

    def describe(self) -> list[tuple[str, str]]:
        """Return the labeled lines that it adds to the summary."""
        return []

    def get_notes(self) -> tuple[Message, ...]:
        return ()

    def explain_identification(self, result: FitResult) -> str:
        """Return sentences on the variation that the coefficients come from, and whether they can be read as causal."""
        return f"These are associations in {result.n:,} observations. They do not show that one thing causes another."

    def explain_r2(self, result: FitResult) -> str | None:
        """Return the variation of which R-squared is a share, or None if it is no share of any."""
        return f"the variation in {result.outcome}"

    @property
    def dependent_groups(self) -> Grouping | None:
        """The groups whose transformed observations depend on each other, so that resampling must keep them whole."""
        return None

    def get_error_variances(self, solution: LeastSquaresSolution) -> tuple[float, float]:
        """Return the variance of a new observation's own error, and of the error that it shares with its group."""
        return solution.dispersion, 0.0

    def make_row_function(self, solution: LeastSquaresSolution) -> RowFunction:
        """Return a picklable function that gives a block's `fitted` and `residual` on the outcome's scale."""
        return _compute_fitted_and_residual


class Within(Estimator):
    """Ordinary least squares with absorbed fixed effects."""

    name = "within"
    title = "Ordinary least squares (OLS) with fixed effects"
    stata_title = "Linear regression, absorbing indicators"
    unsupported = frozendict({Operation.INSTRUMENT_TESTS: Estimator.unsupported[Operation.INSTRUMENT_TESTS]})


def make_least_squares_estimator(solution: LeastSquaresSolution) -> Estimator:
    return Within() if solution.effect_solver else Estimator()


def _compute_fitted_and_residual(block: ResidualBlock) -> dict[str, Floats]:
    return {"fitted": block.evaluate_outcome() - block.residuals, "residual": block.residuals}
