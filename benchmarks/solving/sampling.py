"""The error of each estimator of `Sampled`, on a sigmoid utility against its exact posterior at the best policy."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from solver_cases import Case, make_case, microseconds, parser_for, read, use_one_core
from threadpoolctl import threadpool_limits

from purerec.policy import Problem, Sampled, Sigmoid, solve

COUNTS = (1, 10, 32, 128, 1000)


def sampled(case: Case, **options: Any) -> Problem:
    return replace(case.problem(), utility=Sampled(lambda x: expit(x @ case.w - 2.0), **options))


def rmse(cases: list[Case], **options: Any) -> float:
    errors = []
    for seed, case in enumerate(cases):
        exact = replace(case.problem(), utility=Sigmoid(case.w, -2.0))
        policy = solve(exact, case.eta).policy
        errors.append(sampled(case, seed=seed, **options).posterior_utility(policy) - exact.posterior_utility(policy))
    return float(np.sqrt(np.mean(np.square(errors))))


def main() -> None:
    factors, described = read(parser_for(__doc__).parse_args().cases)
    use_one_core()
    threadpool_limits(1)
    cases = [make_case(factors, entry) for entry in described if len(entry["items"]) == 100]
    print("RMSE at 128 samples, with w multiplied to steepen the sigmoid")
    for gain in (1, 3, 10):
        steeper = [replace(case, w=gain * case.w) for case in cases]
        plain, default = (rmse(steeper, samples=128, estimator=name) for name in ("plain", "controlled"))
        spread = np.median([np.sqrt(case.covariances[case.cells] @ case.w @ case.w) for case in steeper])
        print(f"  w × {gain}, median σ {spread:.2f}: plain {plain:.1e}, default {default:.1e}, {default / plain:.3f} x")
    errors = [rmse(cases, samples=count, estimator="plain") for count in COUNTS]
    print(
        "Plain RMSE by samples:",
        ", ".join(f"{count}: {error:.1e}" for count, error in zip(COUNTS, errors, strict=True)),
    )
    print(f"  from 10 samples it falls as m^{np.polyfit(np.log(COUNTS[1:]), np.log(errors[1:]), 1)[0]:.2f}")
    times = [microseconds(lambda case=case: solve(sampled(case), case.eta), 2) for case in cases]
    print(f"A solve with the default estimator takes a median {np.median(times) / 1000:.1f} ms for 100 items")


if __name__ == "__main__":
    main()
