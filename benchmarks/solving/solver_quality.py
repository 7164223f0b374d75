"""How often `solve` is within 0.1% of the best of many starts, on newly drawn users in each kind of case."""

from dataclasses import replace

import numpy as np
from solver_cases import Case, draw_user, make_case, parser_for, read

from purerec.policy.constraints.limits import Limits, plain_limits
from purerec.policy.constraints.projection import project
from purerec.policy.kernels.algebra import all_rows
from purerec.policy.posterior.exact import ExactPosterior, workspace_of
from purerec.policy.solvers.projected_gradient import WorkingSet, ascend, relative_step
from purerec.runtime.jit import kernel


@kernel
def best_of(exact: ExactPosterior, eta: float, limits: Limits, starts: np.ndarray, gradients: np.ndarray) -> float:
    """Each ascent begins with a short step, because a long one forgets its start."""
    posterior, size, best = workspace_of(exact), starts.shape[1], -np.inf
    for number in range(len(starts)):
        working = WorkingSet(all_rows(size), limits, starts[number], np.empty(size))
        step = relative_step(starts[number], gradients[number], 0.3)
        best = max(best, ascend(posterior, eta, working, step)[0].total)
    return best


def with_best_known(case: Case, starts: int, random: np.random.Generator) -> Case:
    """Starts are the uniform policy, and random ones from sharp to even."""
    size, limits = len(case.means), plain_limits(case.cap)
    posterior = case.in_precision(np.float64).problem().posterior
    points = [
        np.zeros(size),
        *(random.dirichlet(np.full(size, shown / size)) for shown in np.geomspace(1, size, starts)),
    ]
    policies = np.empty((len(points), size))
    for point, policy in zip(points, policies, strict=True):
        project(point, limits, policy)
    gradients = np.array([posterior.assess(policy)[1] for policy in policies])
    return replace(case, best_known=best_of(posterior, case.eta, limits, policies, gradients))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--users", type=int, default=100, help="for each kind")
    parser.add_argument("--starts", type=int, default=60)
    parser.add_argument("--seed", type=int, default=2024)
    arguments = parser.parse_args()
    (factors, described), random = read(arguments.cases), np.random.default_rng(arguments.seed)
    reached = []
    for kind, like in {make_case(factors, entry).kind: entry for entry in described}.items():
        cases = [
            with_best_known(
                make_case(factors, like | draw_user(factors, len(like["items"]), random)), arguments.starts, random
            )
            for _ in range(arguments.users)
        ]
        solutions = [case.solve() for case in cases]
        within = [case.reaches(solution.objective) for case, solution in zip(cases, solutions, strict=True)]
        converged = np.mean([solution.converged for solution in solutions])
        print(f"{kind:24} within 0.1%: {np.mean(within):.1%}, converged: {converged:.1%}", flush=True)
        reached += within
    print(f"{'all':24} within 0.1%: {np.mean(reached):.1%} of {len(reached)}")


if __name__ == "__main__":
    main()
