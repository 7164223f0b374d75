"""The towers' dense layers and their loss, in JAX."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_sigmoid, relu, softplus

from purerec.response.embeddings.towers.pairs import PairBatch, Priors

DIMENSIONS = 32
_HIDDEN = 32
# Every user's last coordinate. An item's is its bias over this, which keeps it as large as its other coordinates.
_BIAS_SCALE = 4.0
_ID_PENALTY = 0.02


class TowerInputs(NamedTuple):
    """What is known of every user and item, and not learnt."""

    user_sides: Array  # (users, features)
    item_sides: Array
    priors: Priors


def _weights(rng: np.random.Generator, inputs: int, outputs: int, scale: float = 1.0) -> Array:
    return jnp.asarray(rng.normal(0, scale / np.sqrt(inputs), (inputs, outputs)).astype(np.float32))


class Tower(eqx.Module):
    """An id's embedding plus those of its side features, through a residual MLP."""

    sides: Array
    first: Array
    bias: Array
    second: Array

    def __init__(self, labels: int, rng: np.random.Generator) -> None:
        self.sides = jnp.asarray(rng.normal(0, 0.01, (labels, DIMENSIONS)).astype(np.float32))
        self.first, self.second = _weights(rng, DIMENSIONS, _HIDDEN), _weights(rng, _HIDDEN, DIMENSIONS, 0.1)
        self.bias = jnp.zeros(_HIDDEN)

    def __call__(self, own: Array, sides: Array) -> Array:
        embedded = own + sum(self.sides[feature] for feature in sides.T)
        return embedded + relu(embedded @ self.first + self.bias) @ self.second


class TrainableHead(eqx.Module):
    """The trainable twin of `MlpHead`, without its inner product."""

    user_weights: Array
    item_weights: Array
    bias: Array
    output: Array

    def __init__(self, rng: np.random.Generator) -> None:
        self.user_weights, self.item_weights = (_weights(rng, DIMENSIONS, _HIDDEN) for _ in range(2))
        self.bias, self.output = jnp.zeros(_HIDDEN), _weights(rng, _HIDDEN, 1, 0.1)[:, 0]

    def __call__(self, users: Array, items: Array) -> Array:
        """The leading axes broadcast."""
        return relu((users @ self.user_weights + self.bias) + items @ self.item_weights) @ self.output


class Network(eqx.Module):
    user_tower: Tower
    item_tower: Tower
    head: TrainableHead | None

    def users(self, own: Array, rows: Array, inputs: TowerInputs) -> tuple[Array, Array]:
        """The vectors (n, d) and offsets (n,) of the users with these id embeddings."""
        out = self.user_tower(own, inputs.user_sides[rows])
        return jnp.where(_is_last(), _BIAS_SCALE, out), out[:, -1] + inputs.priors.user[rows]

    def items(self, own: Array, rows: Array, inputs: TowerInputs) -> Array:
        out = self.item_tower(own, inputs.item_sides[rows])
        return jnp.where(_is_last(), (out + inputs.priors.item[rows, None]) / _BIAS_SCALE, out)


def _is_last() -> Array:
    return jnp.arange(DIMENSIONS) == DIMENSIONS - 1


def item_rows(batch: PairBatch) -> Array:
    """The batch's items, then its negatives."""
    return jnp.concatenate([batch.item, *([] if batch.negatives is None else [batch.negatives.ravel()])])


def log_loss(network: Network, own_users: Array, own_items: Array, batch: PairBatch, inputs: TowerInputs) -> Array:
    """Summed over the batch. The id embeddings are those of `batch.user` and of `item_rows(batch)`."""
    users, offsets = network.users(own_users, jnp.asarray(batch.user), inputs)
    items, negatives = jnp.split(network.items(own_items, item_rows(batch), inputs), [len(users)])
    logits = offsets + jnp.sum(users * items, axis=1) + (network.head(users, items) if network.head else 0)
    if batch.negatives is None:
        return jnp.sum(batch.clicks * softplus(-logits) + batch.unclicked * softplus(logits))

    runs = len(batch.negatives)

    def by_run(rows: Array | np.ndarray) -> Array:
        return jnp.reshape(rows, (runs, -1, *rows.shape[1:]))

    noise_logits = by_run(offsets)[..., None] + by_run(users) @ by_run(negatives).mT
    if network.head:
        noise_logits += network.head(by_run(users)[:, :, None], by_run(negatives)[:, None])
    # A pair with probability p that is drawn c times as a negative is a positive at odds p / c. Fitting those odds
    # leaves p itself calibrated, however the negatives were drawn.
    activity, noise = inputs.priors.user[batch.user], inputs.priors.noise
    odds = log_sigmoid(logits) - activity - noise[batch.item]
    noise_odds = log_sigmoid(noise_logits) - by_run(activity)[..., None] - noise[batch.negatives][:, None]
    return jnp.sum(batch.clicks * (softplus(-odds) + softplus(noise_odds).sum(axis=2).ravel()))


@jax.grad
def gradients(learnt: tuple[Network, Array, Array], batch: PairBatch, inputs: TowerInputs) -> Array:
    """Of the loss and a ridge penalty on the id embeddings, in each part of `learnt`."""
    _, own_users, own_items = learnt
    return log_loss(*learnt, batch, inputs) + _ID_PENALTY * (jnp.sum(own_users**2) + jnp.sum(own_items**2))
