"""Special functions of lanes, to a relative error near 1e-12."""

import math

from purerec.runtime.jit import formula
from purerec.runtime.jit.simd import Lanes, if_less, nearest_whole, power_of_two

ROOT_TWO_PI = math.sqrt(2 * math.pi)
MAX_EXPONENT = 300.0  # so that the product of two exponentials is a normal number
_LOG_TWO = math.log(2)
_EXP = tuple(1 / math.factorial(power) for power in range(10, -1, -1))
# (u + 5) Φ(-u) / φ(u) as a polynomial in (u - 5) / (u + 5), interpolated at Chebyshev points. Highest power first.
_MILLS = (
    5.748112509309685e-07,
    -5.559386515828705e-07,
    -6.151893777317307e-06,
    9.546255912436138e-06,
    4.1125305172284656e-05,
    -0.00012436233788750572,
    -0.0001484817979949495,
    0.0013656685692915655,
    -0.002000065088537244,
    -0.007503226830983844,
    0.052125518623965764,
    -0.1732547428823885,
    0.41364471457847746,
    -0.7859110749227671,
    1.2415470615981938,
    -1.6678665952019187,
    1.9280810471531524,
)


@formula
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Of even degree. The even and odd powers are summed side by side, which halves the wait for the result."""
    square = x * x
    even, odd = coefficients[0] * square + coefficients[2], coefficients[1] * square + coefficients[3]
    for place in range(4, len(coefficients) - 1, 2):
        even, odd = even * square + coefficients[place], odd * square + coefficients[place + 1]
    return even * square + (odd * x + coefficients[-1])


@formula
def exp(x: Lanes) -> Lanes:
    """In float32, the caller keeps x within ±87."""
    x = min(max(x, -MAX_EXPONENT), MAX_EXPONENT)
    doublings = nearest_whole(x * (1 / _LOG_TWO))
    return _polynomial(_EXP, x - doublings * _LOG_TWO) * power_of_two(doublings)


@formula
def mills_ratio(u: Lanes) -> Lanes:
    """Φ(-u) / φ(u), for u ≥ 0."""
    scale = 1.0 / (u + 5.0)
    return _polynomial(_MILLS, 1.0 - 10.0 * scale) * scale


@formula
def hazard(z: Lanes) -> Lanes:
    """λ(z) = φ(z) / Φ(z)."""
    ratio, density = mills_ratio(abs(z)), exp(-0.5 * z * z) * (1 / ROOT_TWO_PI)
    return if_less(z, 0.0, 1.0, density) / if_less(z, 0.0, ratio, 1.0 - density * ratio)
