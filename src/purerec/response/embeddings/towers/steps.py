"""Compiled steps of training. They run wherever JAX puts arrays by default: on a GPU if it has one."""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from purerec.response.embeddings.towers.network import (
    DIMENSIONS,
    Network,
    Tower,
    TowerInputs,
    TrainableHead,
    gradients,
    item_rows,
    log_loss,
)
from purerec.response.embeddings.towers.pairs import PairBatch

_ID_RATE = 0.1
_FIRST_SQUARES = 1.0  # damps a row's first steps, which would otherwise memorise a rare id's few events
_USER_SPREAD = 0.1
_SETTLING_RATE = 0.03
_ADAM = optax.adam(5e-3)


class IdTable(NamedTuple):
    """Embeddings under row-wise Adagrad. A step touches only its batch's rows, so its cost ignores the table's size."""

    vectors: Array  # (ids, d)
    squares: Array  # (ids,) the sum of each row's mean squared gradients

    @classmethod
    def of(cls, vectors: Array) -> "IdTable":
        return cls(vectors, jnp.full(len(vectors), _FIRST_SQUARES, jnp.float32))

    def stepped(self, rows: Array | np.ndarray, gradient: Array) -> "IdTable":
        squares = self.squares.at[rows].add(jnp.mean(gradient**2, axis=1))
        return IdTable(self.vectors.at[rows].add(-_ID_RATE * gradient * jax.lax.rsqrt(squares[rows, None])), squares)


class TrainState(NamedTuple):
    network: Network
    settled: Network  # its running mean, without the last few batches' noise: the one that is scored and kept
    adam: optax.OptState
    users: IdTable
    items: IdTable


def first_state(inputs: TowerInputs, mlp_head: bool, rng: np.random.Generator) -> TrainState:
    """Items start at zero, so one without events is what its side features say. Random users break the symmetry."""
    user_tower, item_tower = (Tower(int(np.max(sides)) + 1, rng) for sides in (inputs.user_sides, inputs.item_sides))
    network = Network(user_tower, item_tower, TrainableHead(rng) if mlp_head else None)
    users = _USER_SPREAD * rng.standard_normal((len(inputs.user_sides), DIMENSIONS), np.float32)
    items = jnp.zeros((len(inputs.item_sides), DIMENSIONS), jnp.float32)
    return TrainState(
        network, jax.tree.map(jnp.copy, network), _ADAM.init(network), IdTable.of(jnp.array(users)), IdTable.of(items)
    )


def _id_embeddings(state: TrainState, batch: PairBatch) -> tuple[Array, Array]:
    return state.users.vectors[batch.user], state.items.vectors[item_rows(batch)]


@partial(jax.jit, donate_argnums=0)
def train_step(state: TrainState, batch: PairBatch, inputs: TowerInputs) -> TrainState:
    """`state` is used up: its tables are changed in place."""
    dense, by_user, by_item = gradients((state.network, *_id_embeddings(state, batch)), batch, inputs)
    updates, adam = _ADAM.update(dense, state.adam)
    users, items = state.users.stepped(batch.user, by_user), state.items.stepped(item_rows(batch), by_item)
    network = eqx.apply_updates(state.network, updates)
    return TrainState(network, optax.incremental_update(network, state.settled, _SETTLING_RATE), adam, users, items)


@jax.jit
def batch_loss(state: TrainState, batch: PairBatch, inputs: TowerInputs) -> Array:
    return log_loss(state.settled, *_id_embeddings(state, batch), batch, inputs)


@jax.jit
def copied(state: TrainState) -> TrainState:
    return jax.tree.map(jnp.copy, state)


@jax.jit
def outputs(state: TrainState, inputs: TowerInputs) -> tuple[Array, Array, Array]:
    """Every user's vector and offset, and every item's vector."""
    users, items = state.users.vectors, state.items.vectors
    network = state.settled
    return *network.users(users, jnp.arange(len(users)), inputs), network.items(items, jnp.arange(len(items)), inputs)
