"""
`solve` beside jaxopt's jitted ProjectedGradient, SciPy's SLSQP and the paper's ADMM, on one core.

The terms are equal: both sides work in float64, in which jaxopt does not stall, and neither checks its input. Our time
includes building a new Problem from NumPy arrays. jaxopt's starts from device arrays of the covariances in use.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
from jax.scipy.stats import norm
from scipy.optimize import minimize
from solver_cases import Case, geometric_mean, make_case, microseconds, parser_for, read, use_one_core
from solver_quality import with_best_known
from threadpoolctl import threadpool_limits

from purerec.policy import Admm, Sigmoid, random_policy, solve
from purerec.policy.solvers.projected_gradient import TOLERANCE

Result = tuple[float, bool]  # microseconds, and whether the objective is within 0.1% of the best known


def loss(policy: Any, arrays: tuple[Any, ...]) -> Any:
    means, covariances, cells, w, value, a, b, eta = arrays
    v = policy @ means
    sigma_v = covariances @ v
    s = jnp.sqrt(1 + a * a * (sigma_v @ v))[cells]
    z = (a * (means @ v) + b) / s
    utility = value * (means @ w + a * (sigma_v @ w)[cells] * jnp.exp(norm.logpdf(z) - norm.logcdf(z)) / s)
    return eta * jnp.sum((policy - 1 / policy.size) ** 2) - policy @ utility


@cache
def jitted_solver(tolerance: float) -> Callable[..., Any]:
    solver = jaxopt.ProjectedGradient(loss, jaxopt.projection.projection_simplex, tol=tolerance)
    return jax.jit(lambda start, arrays: solver.run(start, 1.0, arrays).params)


def by_jaxopt(case: Case, tolerance: float = 1e-3, by_cell: bool = True) -> Result:
    used, cells = np.unique(case.cells, return_inverse=True)
    covariances = case.covariances[np.resize(used, -(-used.size // 16) * 16)]  # few shapes, so few compilations
    if not by_cell:
        covariances, cells = case.covariances[case.cells], np.arange(cells.size)
    floats = [
        jnp.asarray(array, float) for array in (case.means, covariances, case.w, case.value, case.a, case.b, case.eta)
    ]
    arrays, start = (*floats[:2], jnp.asarray(cells), *floats[2:]), jnp.asarray(random_policy(cells.size))
    run = partial(jitted_solver(tolerance), start, arrays)
    objective = case.problem().objective(np.asarray(run()), case.eta)
    return microseconds(lambda: run().block_until_ready(), 3), case.reaches(objective)


def by_slsqp(case: Case) -> Result:
    """With our compiled gradient."""
    posterior, start, found = case.problem().posterior, random_policy(len(case.means)), []

    def value_and_gradient(policy: np.ndarray) -> tuple[float, np.ndarray]:
        (utility, gradient), spread = posterior.assess(policy), policy - start
        return case.eta * spread @ spread - policy @ utility, 2 * case.eta * spread - gradient

    total = {"type": "eq", "fun": lambda policy: policy.sum() - 1, "jac": np.ones_like}
    run = partial(minimize, value_and_gradient, start, jac=True, bounds=[(0, case.cap)] * start.size, constraints=total)
    return microseconds(lambda: found.append(-run(method="SLSQP").fun), 1), case.reaches(found[0])


def by_admm(case: Case, nonnegative: bool) -> Result:
    """The time to the iteration from which it stays within 0.1% of the best known, or else of all 600."""
    settings = Admm(iterations=600, nonnegative=nonnegative)
    trace = solve(case.problem(), case.eta, case.cap, settings).trace
    assert trace is not None
    reached = case.reaches(trace.objective)
    settings = replace(settings, iterations=min(np.flatnonzero(~reached).max(initial=-1) + 2, reached.size))
    return microseconds(lambda: solve(case.problem(), case.eta, case.cap, settings), 1), reached[-1]


def by_purerec(case: Case) -> Result:
    return microseconds(case.solve), case.reaches(case.solve().objective)


def report_cost(name: str, cases: list[Case], variant: Callable[[Case], Callable[[], object]]) -> None:
    ratios = [microseconds(variant(case)) / microseconds(case.solve) for case in cases]
    print(f"{name} takes {geometric_mean(ratios):.2f} times as long (at most {max(ratios):.2f})", flush=True)


def report(name: str, results: dict[str, list[tuple[Result, Result]]]) -> None:
    print(f"\n{name}")
    print(f"  {'cases':24} {'count':>5} {'ours µs':>9} {'theirs µs':>10} {'ratio':>7}  within 0.1%: ours, theirs")
    for kind, pairs in [*results.items(), ("all", list(chain(*results.values())))]:
        (ours, we_reach), (theirs, they_reach) = (zip(*side, strict=True) for side in zip(*pairs, strict=True))
        time, other = geometric_mean(ours), geometric_mean(theirs)
        shares = f"{np.mean(we_reach):.1%}, {np.mean(they_reach):.1%}"
        print(f"  {kind:24} {len(pairs):5} {time:9.0f} {other:10.0f} {other / time:7.1f}  {shares}", flush=True)


def compare(name: str, cases: list[Case], peer: Callable[[Case], Result]) -> None:
    results = defaultdict(list)
    for case in cases:
        results[case.kind].append((by_purerec(case), peer(case)))
    report(name, results)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--quick", action="store_true", help="only jaxopt, and the cost of checking")
    arguments = parser.parse_args()
    use_one_core()
    threadpool_limits(1)
    jax.config.update("jax_enable_x64", True)
    factors, described = read(arguments.cases)
    cases = [make_case(factors, entry).in_precision(np.float64) for entry in described]
    if arguments.cases is None:
        cases = [with_best_known(case, 60, np.random.default_rng(0)) for case in cases]
    uncapped = [case for case in cases if case.cap == 1]
    print(f"{np.mean([case.reaches(case.solve().objective) for case in cases]):.1%} of {len(cases)} cases within 0.1%")
    compare("jaxopt, with one product for each cell", uncapped, by_jaxopt)
    compare(f"jaxopt at a tolerance like ours, {TOLERANCE:g}", uncapped, partial(by_jaxopt, tolerance=TOLERANCE))
    print()
    report_cost("With check=True, a solve", cases, lambda case: partial(case.solve, check=True))
    if arguments.quick:
        return
    report_cost("In float32, a solve", cases, lambda case: case.in_precision(np.float32).solve)
    report_cost("With the sigmoid utility, a solve", cases, lambda case: partial(case.solve, Sigmoid))
    compare("jaxopt, with one product for each item, as the formula reads", uncapped, partial(by_jaxopt, by_cell=False))
    compare("SLSQP, up to 200 items", [case for case in cases if len(case.means) <= 200], by_slsqp)
    papers = [case for case in cases if case.eta == 10]
    compare("ADMM", papers + [case for case in cases if case.eta != 10][::6], partial(by_admm, nonnegative=True))
    compare("ADMM with π′ left free, as the paper writes it", papers[::2], partial(by_admm, nonnegative=False))


if __name__ == "__main__":
    main()
