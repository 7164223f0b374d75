"""Turning a user's numbers into arrays that kernels can trust, or saying what is wrong with them."""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from purerec.policy.kernels.algebra import Matrix
from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.errors import InputError

_SINGLE = np.dtype(np.float32)
_ROUNDING = 1e-5  # of a covariance's largest entry: what float32 arithmetic may leave


def as_array(name: str, values: ArrayLike | None, dtype: DTypeLike = np.float64) -> np.ndarray:
    """A read-only, C-ordered view, copied only if it must be. Numba would compile again for any other kind of array."""
    try:
        array = np.asarray(values, dtype, order="C").view()
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    array.setflags(False)  # type: ignore[call-arg]  # `write=` takes twice as long
    return array


ZERO, ONE = as_array("0", [0.0]), as_array("1", [1.0])


def as_vector(name: str, values: ArrayLike | None, default: Floats | None = None) -> Floats:
    """A number or a list of them, as a 1-d array."""
    if values is None and default is not None:
        return default
    array = as_array(name, values)
    if array.ndim > 1:
        raise InputError(f"{name} must have one dimension, but its shape is {array.shape}.")
    return array if array.ndim else array[None]


def as_gaussians(means: ArrayLike, covariances: ArrayLike) -> tuple[Matrix, Matrix]:
    """Both in float32 if both came so, else in float64."""
    single = getattr(means, "dtype", None) == _SINGLE == getattr(covariances, "dtype", None)
    dtype = _SINGLE if single else np.float64
    means, covariances = as_array("means", means, dtype), as_array("covariances", covariances, dtype)
    if means.ndim != 2 or means.size == 0:
        raise InputError(f"means must have shape (items, d) and not be empty, but its shape is {means.shape}.")
    size = means.shape[1]
    if covariances.shape[1:] != (size, size):
        raise InputError(f"covariances must have shape (cells, {size}, {size}), not {covariances.shape}.")
    return means, covariances


def as_number(name: str, value: float, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number from `low` to `high`."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not (low <= number <= high and math.isfinite(number)):
        bounds = (
            "" if low == -math.inf else f" of at least {low:g}" if high == math.inf else f" from {low:g} to {high:g}"
        )
        raise InputError(f"{name} must be a finite number{bounds}, not {value!r}.")
    return number


def as_cells(values: ArrayLike, count: int, covariances: int) -> Ints:
    cells = np.asarray(values)
    if cells.shape != (count,) or cells.dtype.kind not in "iu":
        raise InputError(
            f"cells must be {count} integers, one for each row of means, not {cells.dtype} of shape {cells.shape}."
        )
    cells = cells.astype(np.int64)
    row = cells.view(np.uint64).argmax()  # where a negative one counts as the largest
    if not 0 <= cells[row] < covariances:
        raise InputError(f"cells[{row}] is {cells[row]}, but it must index the {covariances} covariances from 0.")
    return cells


def as_policy(values: ArrayLike, count: int) -> Floats:
    policy = as_array("policy", values)
    if policy.shape != (count,):
        raise InputError(f"policy must have shape ({count},), one probability for each item, not {policy.shape}.")
    require_finite("policy", policy)
    return policy


def require_per_item(name: str, values: Floats, count: int) -> None:
    if values.size not in (1, count):
        raise InputError(f"{name} must be one number, or one for each of the {count} items, not {values.size}.")


def require_finite(name: str, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0]
        index = f"[{', '.join(map(str, place))}]" if place.size else ""
        raise InputError(f"{name}{index} is {values[tuple(place)]}. It must be finite: no NaN or infinity.")


def require_covariances(covariances: Matrix, cells: NDArray[np.integer]) -> None:
    """A symmetric positive semi-definite matrix for each cell in use."""
    used = np.unique(cells)
    stack = covariances[used].astype(np.float64, copy=False)
    diagonals = np.einsum("cii->ci", stack)
    allowed = _ROUNDING * diagonals.max(axis=1) + 1e-300
    # Factorising them all at once is quick. Only a failure needs eigenvalues, to name it.
    with suppress(np.linalg.LinAlgError), np.errstate(invalid="ignore"):
        if ((stack - stack.mT).max(axis=(1, 2)) <= allowed).all():
            diagonals += allowed[:, None]
            np.linalg.cholesky(stack)
            return
    for cell in used:
        name, matrix = f"covariances[{cell}]", covariances[cell].astype(np.float64)
        require_finite(name, matrix)
        rounding = _ROUNDING * np.abs(matrix).max()
        if np.abs(matrix - matrix.T).max() > rounding:
            raise InputError(f"{name} is not symmetric. Pass the covariance itself, not a triangle or a factor of it.")
        least = np.linalg.eigvalsh(matrix)[0]
        if least < -rounding:
            raise InputError(
                f"{name} is indefinite, with an eigenvalue of {least:.3g}. A covariance must be positive "
                "semi-definite: raise its negative eigenvalues to 0."
            )
