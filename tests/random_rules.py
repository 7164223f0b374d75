"""Random rules over one user's candidates, and the same rules as matrices for SciPy's solvers."""

import numpy as np

from purerec.policy.constraints.limits import BatchLimits


def random_batch_limits(rng, size, k=None, relevance=True, pins=True):
    """Each rule is on about half the time. Coarse relevance makes ties."""
    k = k or int(rng.integers(1, 9))
    scores = rng.random(size)
    rules = BatchLimits(
        k=k,
        floor=float(rng.choice([0.0, 0.0, 0.02, 0.5])),
        category=rng.choice(rng.integers(-1, 5000, 6), size, p=rng.dirichlet(np.ones(6))).astype(np.int32)
        | -(rng.random(size) < rng.choice([0.0, 0.2])).astype(np.int32),
        max_per_category=int(rng.integers(0, 4)),
        new=rng.random(size) < rng.random(),
        min_new=int(rng.integers(1, k + 1) * (rng.random() < 0.6)),
        relevance=scores.round(1) if rng.random() < 0.3 else scores,
        relevance_floor=float(rng.choice([0.0, 0.0, 0.7, 0.95, 1.0])) if relevance else 0.0,
    )
    return with_pins(rng, rules) if pins and rng.random() < 0.4 else rules


def with_pins(rng, rules):
    """Up to three, in slots of their own and within the category cap."""
    pinned = np.zeros(rules.new.size, np.int32)
    for row, slot in zip(rng.permutation(pinned.size)[: rng.integers(1, 4)], rng.permutation(rules.k), strict=False):
        alike = np.count_nonzero(pinned[rules.category == rules.category[row]])
        if rules.category[row] < 0 or alike < (rules.max_per_category or rules.k):
            pinned[row] = slot + 1
    return rules._replace(pinned=pinned)


def inequalities(limits, size):
    """(matrix, bounds) with matrix @ policy <= bounds, for all but the floor, the cap and the total."""
    rows = [(np.zeros(size), 1.0)]
    rows += [((limits.category == code).astype(float), limits.category_cap) for code in range(limits.categories)]
    rows += [(-1.0 * (np.arange(size) == row), -limits.cap) for row in np.flatnonzero(limits.pinned)]
    if limits.new.size:
        rows.append((-limits.new, -limits.min_new))
    if limits.relevance.size:
        rows.append((-limits.relevance, -limits.min_relevance))
    return np.array([row for row, _ in rows]), np.array([bound for _, bound in rows])


def violation(policy, limits):
    matrix, bounds = inequalities(limits, policy.size)
    gaps = [abs(policy.sum() - 1), limits.floor - policy.min(), policy.max() - limits.cap, *(matrix @ policy - bounds)]
    return np.max(gaps)
