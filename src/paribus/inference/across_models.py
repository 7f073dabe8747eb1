"""Tests and estimates that involve the coefficients of several models, as in ``m1.educ = m2.educ``."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from scipy.linalg import block_diag

from paribus.arrays import Floats, Integers
from paribus.covariance.covariance import Covariance
from paribus.covariance.stacked import StackedModel, compute_stacked_covariance
from paribus.design.sample.shared_passes import map_sharing_passes
from paribus.errors import EstimationError, ParibusError
from paribus.formula.node import Node, make_column_node, quote_name
from paribus.inference.combination import Combination, build_combination, evaluate_combination
from paribus.inference.hypotheses import Hypotheses, parse_restrictions
from paribus.inference.names import CoefficientResolver, NameResolver
from paribus.messages import Argument, Message
from paribus.models.fitting import with_covariance
from paribus.models.restrictions import build_restrictions
from paribus.models.result import FitResult
from paribus.models.wald import Test
from paribus.runtime import limits
from paribus.runtime.threads import numerical_context

_QUALIFIED_NAME = re.compile(r"m(\d{1,9})\.(.+)", re.DOTALL)


class QualifiedResolver(NameResolver):
    """Resolves a name such as ``m2.educ`` to an index among the coefficients of all the models, in order."""

    def __init__(self, results: Sequence[FitResult]) -> None:
        if not results:
            raise EstimationError("The sequence of fits is empty.", "Select at least one model.")
        self._results = results
        self.starts = [0, *accumulate(len(result.terms) for result in results)]
        self.terms = [f"m{number}.{term}" for number, result in enumerate(results, 1) for term in result.terms]

    def parse_expression(self, text: str) -> Node:
        """Parse `text`, in which backticks may follow a model's prefix, and a name on its own needs none."""
        if isinstance(text, str):
            text = quote_name(text.strip()) if text.strip() in self.terms else re.sub(r"\b(m\d+\.)`", r"`\1", text)
        return CoefficientResolver(self._results[0]).parse_expression(text)

    def find_coefficient(self, node: Node) -> int | None:
        if not (located := self._locate(node)):
            return None
        start, resolver, name = located
        return None if (index := resolver.find_coefficient(name)) is None else start + index

    def find_term_indices(self, node: Node) -> list[int] | None:
        if not (located := self._locate(node)):
            return None
        start, resolver, name = located
        return None if (indices := resolver.find_term_indices(name)) is None else [start + i for i in indices]

    def pair_terms(self, lhs: Node, rhs: Node) -> list[tuple[Node, Node]]:
        """Equate whole terms, as in ``m1.region = m2.region``, coefficient by coefficient."""
        sides = [[self.terms[i] for i in self.find_term_indices(node) or ()] for node in (lhs, rhs)]
        first, second = ({name.partition(".")[2]: make_column_node(name) for name in names} for names in sides)
        if not (first and second) or len(first) == len(second) == 1:
            return [(lhs, rhs)]
        if unshared := sorted(first.keys() ^ second.keys()):
            raise rhs.make_error(
                f"Only one of {lhs.label} and {rhs.label} has the coefficient {unshared[0]}.",
                "Equate single coefficients.",
            )
        return [(node, second[name]) for name, node in first.items()]

    def make_unknown_name_error(self, node: Node) -> ParibusError:
        if not (located := self._locate(node)):
            return node.make_error(
                f"{node.label[:80]!r} names no model.", f"Put the model's number first, as in m1.{node.text[:80]}."
            )
        error = located[1].make_unknown_name_error(located[2])
        return type(error)(Message(f"In model {node.label.partition('.')[0]}:", error.cause), error.fix)

    def _locate(self, node: Node) -> tuple[int, CoefficientResolver, Node] | None:
        is_name = node.kind in ("name", "call", "index") or node.is_chain(":")
        if not (match := is_name and _QUALIFIED_NAME.fullmatch(node.label)):
            return None
        if not 1 <= (number := int(match[1])) <= len(self._results):
            raise node.make_error(f"There is no model {number}.", f"Choose from m1 to m{len(self._results)}.")
        return self.starts[number - 1], CoefficientResolver(self._results[number - 1]), make_column_node(match[2])


@dataclass(frozen=True, eq=False, slots=True)
class JointEstimates:
    """Some coefficients of several models, as ``coef = r_inverse @ coordinates``, and the coordinates' covariance."""

    coef: Floats
    r_inverse: Floats
    covariance: Covariance


def stack_estimates(results: Sequence[FitResult], columns: Integers) -> JointEstimates:
    """Return the coefficients at the increasing indices `columns`, among those of all `results`."""
    if len(columns) > limits.MAX_JOINT_COEFFICIENTS:
        raise EstimationError(
            f"{len(columns):,} coefficients are over the limit of {limits.MAX_JOINT_COEFFICIENTS:,} for a joint "
            "covariance.",
            "Use fewer models.",
        )
    starts = np.array(QualifiedResolver(results).starts)
    owners = starts.searchsorted(columns, "right") - 1
    selections = [(results[i], columns[owners == i] - starts[i]) for i in np.unique(owners).tolist()]
    is_streamed = not results[0].solution.sample.in_memory
    covariances = map_sharing_passes(_get_robust_covariance, [result for result, _ in selections], is_streamed)
    parts, factors = [], []
    for (result, indices), covariance in zip(selections, covariances):
        directions, triangle = np.linalg.qr(result.solution.r_inverse[indices].T)
        parts.append(StackedModel(result.solution, covariance, directions.T))
        factors.append(triangle.T * parts[-1].scale)
    covariance = compute_stacked_covariance(parts)
    if any(robust is not result.covariance for robust, (result, _) in zip(covariances, selections)):
        kind = covariance.specification.kind
        note = f"The joint covariance of the models is robust ({kind}), unlike the standard errors of the fits."
        covariance = replace(covariance, notes=(note, *covariance.notes))
    coef = np.concatenate([result.solution.coef[indices] for result, indices in selections])
    return JointEstimates(coef, block_diag(*factors), covariance)


def _get_robust_covariance(result: FitResult) -> Covariance:
    specification = result.covariance.specification
    if not isinstance(specification.kind, str):
        raise EstimationError(
            f"A joint covariance across models does not suit {type(specification.kind).__name__} standard errors.",
            t"Fit the models with {Argument('cluster')} or {Argument('vcov', 'hc1')}.",
        )
    kind = "cr1" if specification.clusters else "hc1"
    covariance = result.covariance if specification.kind == kind else with_covariance(result, kind, None).covariance
    if is_exact_fit(result):
        subgroup = result.solution.sample.specification.subgroup
        model = f"{result.formula} with {subgroup.label}" if subgroup else result.formula
        raise EstimationError(
            f"{model} fits every observation exactly, so it has no error variance.", "Leave that model out."
        )
    return covariance


def is_exact_fit(result: FitResult) -> bool:
    return not result.covariance.error_variance > 0


def run_test_across_models(results: Sequence[FitResult], texts: Hypotheses) -> Test:
    with numerical_context():
        matrix, values, labels = parse_restrictions(QualifiedResolver(results), texts)
        columns = np.flatnonzero(matrix.any(axis=0))
        joint = stack_estimates(results, columns)
        return build_restrictions(joint, matrix[:, columns], values, labels).test(joint.covariance)


def estimate_across_models(results: Sequence[FitResult], text: str, level: float) -> Combination:
    with numerical_context():
        resolver = QualifiedResolver(results)
        evaluated = evaluate_combination(resolver, text, np.concatenate([result.solution.coef for result in results]))
        columns = np.flatnonzero(evaluated.gradient)
        joint = stack_estimates(results, columns)
    evaluated = replace(evaluated, gradient=evaluated.gradient[columns])
    return build_combination(text, evaluated, joint.r_inverse, joint.covariance, level)
