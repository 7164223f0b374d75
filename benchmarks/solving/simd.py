"""Each kind of loop that uses `runtime/jit/simd.py`, beside the quickest plain Numba found for it. One core."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from solver_cases import microseconds, use_one_core

from purerec.policy.kernels.algebra import add_dots, symmetric_product
from purerec.policy.kernels.table import BY_KAPPA, BY_Z, CENTRE, KAPPA, MEAN, ROWS, VARIANCE, Z, integrate
from purerec.policy.utilities.linear import LinearWeights
from purerec.policy.utilities.sigmoid import SigmoidWeights
from purerec.response.heads.inference import DEPTH, NODES, _sum_terms
from purerec.response.retrieval.candidates import _block_affinities
from purerec.response.retrieval.pools import BLOCK, PoolTables
from purerec.runtime.jit import kernel
from purerec.runtime.jit.simd import store

Array = np.ndarray
plain = numba.njit(fastmath=True, error_model="numpy")
REPEATS = 200  # inside a kernel, so that the call from Python counts for nothing


@kernel
def products(matrices: Array, vectors: Array) -> None:
    for _ in range(REPEATS):
        for cell in range(len(matrices)):
            symmetric_product(matrices, cell, vectors, 0, cell + 1)


@plain
def plain_products(matrices: Array, vectors: Array) -> None:
    for _ in range(REPEATS):
        for cell in range(len(matrices)):
            for row in range(vectors.shape[1]):
                total = vectors.dtype.type(0)
                for column in range(vectors.shape[1]):
                    total += matrices[cell, row, column] * vectors[0, column]
                vectors[cell + 1, row] = total


@kernel
def dots(matrix: Array, rows: Array, vector: Array, out: Array) -> None:
    for _ in range(REPEATS):
        add_dots(matrix, rows, vector, 1.0, out)


@plain
def plain_dots(matrix: Array, rows: Array, vector: Array, out: Array) -> None:
    for _ in range(REPEATS):
        for place in range(rows.size):
            total = matrix.dtype.type(0)
            for column in range(vector.size):
                total += matrix[rows[place], column] * vector[column]
            out[place] += total


@kernel
def posterior(weights: tuple[Array, ...], table: Array) -> None:
    integrate(weights, table, table.shape[1])


@plain
def plain_linear(weights: LinearWeights, table: Array) -> None:
    for item in range(table.shape[1]):
        z, kappa = table[Z, item], table[KAPPA, item]
        rate = math.sqrt(2 / math.pi) * math.exp(-0.5 * z * z) / math.erfc(-z / math.sqrt(2))
        table[MEAN, item], table[BY_KAPPA, item] = table[CENTRE, item] + kappa * rate, rate
        table[BY_Z, item] = -kappa * rate * (z + rate)


@plain
def plain_sigmoid(weights: SigmoidWeights, table: Array) -> None:
    """The same rule and series, for κ > 0 and z < 0, with each item on a grid of its own."""
    for item in range(table.shape[1]):
        z, slope = table[Z, item], math.sqrt(table[VARIANCE, item])
        rho = table[KAPPA, item] / slope
        rest, reach = math.sqrt(1 - rho * rho), 5.6 + 0.6 * slope
        radius, low = math.hypot(z, reach), -rho * z - rest * reach
        high = -rho * z + rest * reach if rho * radius < -z else radius
        nodes = int((high - low) * math.sqrt(0.9 / rest**2 + 0.7 * slope**2)) + 1
        step = (high - low) / nodes
        xi = low + step / 2
        x, stride = (xi + rho * z) / rest, step / rest
        prior, prior_ratio, prior_decay = (
            math.exp(-xi * xi / 2),
            math.exp(-step * (xi + step / 2)),
            math.exp(-(step**2)),
        )
        edge, edge_ratio = math.exp(-(z * z + x * x) / 2) / math.sqrt(2 * math.pi), math.exp(-stride * (x + stride / 2))
        odds, odds_ratio = math.exp(-table[CENTRE, item] - slope * xi), math.exp(-slope * step)
        mass = mean = edge_mass = edge_mean = edge_slope = 0.0
        edge_decay = math.exp(-(stride**2))
        for _ in range(nodes):
            weight, response = prior * math.erfc(-(z + rho * xi) / (rest * math.sqrt(2))) / 2, 1 / (1 + odds)
            mass, mean, edge_mass = mass + weight, mean + weight * response, edge_mass + edge
            edge_mean, edge_slope = edge_mean + edge * response, edge_slope + edge * response * response * odds
            prior, prior_ratio, xi = prior * prior_ratio, prior_ratio * prior_decay, xi + step
            edge, edge_ratio, odds = edge * edge_ratio, edge_ratio * edge_decay, odds * odds_ratio
        table[MEAN, item], table[BY_KAPPA, item] = mean / mass, edge_slope / (mass * rest)
        table[BY_Z, item] = (edge_mean - edge_mass * mean / mass) / (mass * rest)


@plain
def plain_terms(features: Array, linear: tuple[Any, ...], trees: tuple[Array, ...], _: int, logits: Array) -> None:
    """Each candidate walks down each tree, without a branch."""
    (intercept, weights, bounds), (splits, thresholds, leaves) = linear, trees
    logits[:] = intercept
    for feature in range(len(weights)):
        for column in range(len(logits)):
            clipped = min(max(features[feature, column], bounds[feature, 0]), bounds[feature, 1])
            logits[column] += weights[feature] * clipped
    for tree in range(len(splits)):
        for column in range(len(logits)):
            node = np.uint32(0)
            for _level in range(DEPTH):
                node = np.uint32(
                    2 * node + 1 + (features[np.uint32(splits[tree, node]), column] > thresholds[tree, node])
                )
            logits[column] += leaves[tree, np.uint32(node - NODES)]


@kernel
def affinities(pools: PoolTables, vector: Array, out: Array) -> None:
    for _ in range(REPEATS):
        for block in range(len(out)):
            store(out, (block, 0), BLOCK, _block_affinities(pools, block, vector))


@plain
def plain_affinities(pools: PoolTables, vector: Array, out: Array) -> None:
    blocks = pools.blocks
    for _ in range(REPEATS):
        for block in range(len(out)):
            for place in range(BLOCK):
                out[block, place] = 0
            for axis in range(len(vector)):
                for place in range(BLOCK):
                    out[block, place] += vector[axis] * blocks[block, axis, place]


def compare(name: str, ours: Callable[..., None], theirs: Callable[..., None], *arguments: object, out: Array) -> None:
    """Both write to `out`, and must agree."""
    calls = [partial(function, *arguments, out.copy()) for function in (ours, theirs)]
    for call in calls:
        call()
    np.testing.assert_allclose(calls[0].args[-1], calls[1].args[-1], rtol=1e-3, atol=1e-4)
    lanes, scalars = np.min([[microseconds(call) for call in calls] for _ in range(5)], axis=0)
    print(f"{name:<44} plain Numba takes {scalars / lanes:.1f} times as long", flush=True)


def main() -> None:
    use_one_core()
    random, single = np.random.default_rng(0), np.float32
    for dtype in (np.float32, np.float64):
        factors, means = random.normal(size=(50, 32, 32)).astype(dtype) / 6, random.random((100, 32)).astype(dtype)
        compare(f"Σv for 50 cells, {dtype.__name__}", products, plain_products, factors @ factors.mT, out=means)
        rows = np.arange(100, dtype=np.uint32)
        compare(f"μ·v for 100 items, {dtype.__name__}", dots, plain_dots, means, rows, means[0], out=np.zeros(100))
    table, w = np.zeros((ROWS, 2000)), np.zeros((1, 1))
    for row, (low, high) in {Z: (-3, -1), KAPPA: (0.05, 0.3), CENTRE: (-4, 0), VARIANCE: (0.3, 1)}.items():
        table[row] = random.uniform(low, high, table.shape[1])
    compare("The linear posterior", posterior, plain_linear, LinearWeights(w), out=table)
    compare("The sigmoid's quadrature", posterior, plain_sigmoid, SigmoidWeights(w), out=table)
    features, bounds = random.random((55, 2000), single), np.tile(np.array([0.1, 0.9], single), (55, 1))
    splits = random.integers(55, size=(150, NODES), dtype=np.int32)
    trees = splits, random.random((150, NODES), single), random.random((150, NODES + 1), single)
    head = features, (0.0, random.random(55, single), bounds), trees, -1
    compare("150 trees", _sum_terms, plain_terms, *head, out=np.zeros(2000, single))
    pools = PoolTables._make([random.random((40, 32, BLOCK), single)] * len(PoolTables._fields))
    vector, out = random.random(32, single), np.zeros((40, BLOCK), single)
    compare("Affinities of 2,560 items", affinities, plain_affinities, pools, vector, out=out)


if __name__ == "__main__":
    main()
