"""Linear algebra on stacks of small matrices, such as one per cluster or per draw."""

import math

import numpy as np

from paribus.arrays import Floats, Integers

# A leverage within this tolerance of one is treated as one.
UNIT_LEVERAGE_TOLERANCE = 1e-10
_MAX_SERIES_NORM = 0.02
_RIDGE, _MAX_INVERSE_NORM, _NULL_TOLERANCE = 1e-14, 1e5, 1e-12
_MAX_GAUSS_JORDAN_SIZE = 10


def compute_gram_factors(grams: Floats) -> Floats:
    """Return F with F'F = G for each G in a (b, w, w) positive semidefinite stack. Only lower triangles are read."""
    regularized = grams.copy()
    diagonal = np.einsum("bii->bi", regularized)
    diagonal *= 1 + 4e-14
    diagonal += 1e-280
    try:
        return np.asarray(np.linalg.cholesky(regularized), float).mT
    except np.linalg.LinAlgError:
        scale = np.sqrt(diagonal)
        eigenvalues, eigenvectors = np.linalg.eigh(grams / scale[:, None] / scale[:, :, None])
        return (eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None]).mT * scale[:, None]


def condense_stack(stack: Floats) -> Floats:
    """Return a stack with the same second moments of entries, and no more matrices than one matrix has entries."""
    size = math.prod(stack.shape[1:])
    if len(stack) <= size:
        return stack
    flat = stack.reshape(len(stack), size)
    return compute_gram_factors((flat.T @ flat)[None]).reshape(size, *stack.shape[1:])


def compute_inverse_power(hat_matrices: Floats, power: float) -> tuple[Floats, Floats | None]:
    """Return (I - H)^-power for each H in a symmetric (b, d, d) stack, and the projections on the null spaces.

    The power is zero on the null space of I - H. The projections are None if every I - H is nonsingular.
    """
    norms = np.sqrt(np.einsum("bij,bij->b", hat_matrices, hat_matrices))
    # Leverages sum to the rank, so with many clusters a short series is accurate for nearly all of them.
    is_large = norms > _MAX_SERIES_NORM
    powers = (
        np.empty(hat_matrices.shape)
        if is_large.all()
        else _sum_binomial_series(hat_matrices, power, norms[~is_large].max())
    )
    if not is_large.any():
        return powers, None
    eigenvalues, eigenvectors = np.linalg.eigh(hat_matrices[is_large])
    complements = 1 - eigenvalues
    is_null = complements < UNIT_LEVERAGE_TOLERANCE * complements[:, :1].clip(1)
    complements[is_null] = np.inf
    powers[is_large] = eigenvectors * complements[:, None] ** -power @ eigenvectors.mT
    if not is_null.any():
        return powers, None
    null_projections = np.zeros(hat_matrices.shape)
    null_projections[is_large] = eigenvectors * is_null[:, None] @ eigenvectors.mT
    return powers, null_projections


def _sum_binomial_series(hat_matrices: Floats, power: float, norm: float) -> Floats:
    term_count = max(math.ceil(math.log(1e-15) / math.log(max(norm, 1e-15))) - 1, 1)
    coefficients = np.cumprod([1.0, *((power + j) / (j + 1) for j in range(term_count))])
    total = hat_matrices * coefficients[term_count]
    for j in range(term_count - 1, -1, -1):
        np.einsum("bii->bi", total)[:] += coefficients[j]
        total = hat_matrices @ total if j else total
    return total


def compute_pseudo_inverses(matrices: Floats) -> tuple[Floats, Integers, Floats]:
    """Invert a (b, k, k) positive semidefinite stack whose typical eigenvalue is one.

    Returns
    -------
    inverses : (b, k, k)
        The Moore-Penrose inverses.
    singular_indices : (s,)
    null_vectors : (s, k, k)
        For each singular matrix, orthonormal null vectors as columns. The other columns are zero.
    """
    k = matrices.shape[1]
    scales = np.maximum(np.einsum("bii->b", matrices) / k, 1)
    # A ridge of the size of rounding error lets one call invert all, and reveals which need an eigendecomposition.
    regularized = matrices + (_RIDGE * scales)[:, None, None] * np.eye(k)
    inverses = (
        _invert_gauss_jordan(regularized)
        if k <= _MAX_GAUSS_JORDAN_SIZE < len(matrices) // k
        else np.linalg.inv(regularized)
    )
    ill_conditioned = np.flatnonzero(~(np.einsum("bij,bij->b", inverses, inverses) < (_MAX_INVERSE_NORM / scales) ** 2))
    if not len(ill_conditioned):
        return inverses, ill_conditioned, np.zeros((0, k, k))
    eigenvalues, eigenvectors = np.linalg.eigh(matrices[ill_conditioned])
    is_null = eigenvalues <= _NULL_TOLERANCE * np.maximum(eigenvalues[:, -1:], 1)
    inverses[ill_conditioned] = eigenvectors / np.where(is_null, np.inf, eigenvalues)[:, None] @ eigenvectors.mT
    singular = is_null.any(axis=1)
    return inverses, ill_conditioned[singular], (eigenvectors * is_null[:, None])[singular]


def _invert_gauss_jordan(matrices: Floats) -> Floats:
    """Invert by vectorized Gauss-Jordan elimination, which avoids LAPACK's overhead per matrix."""
    stack = matrices.transpose(1, 2, 0).copy()
    for j in range(len(stack)):
        column = stack[:, j].copy()
        stack[:, j], stack[j, j] = 0, 1
        stack[j] /= column[j]
        column[j] = 0
        stack -= column[:, None] * stack[j]
    return stack.transpose(2, 0, 1)
