"""The towers' training speed beside dense updates, and the three models on held-out data beside ALS."""

import argparse
import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any, get_args

import jax
import numpy as np
import optax
import polars as pl
from journey import Journey
from scipy.special import expit

import purerec
from purerec.data import Dataset, Kind
from purerec.metrics.intervals import ratio_interval
from purerec.response import ModelName
from purerec.response.embeddings.towers import steps
from purerec.response.embeddings.towers.network import TowerInputs, item_rows, log_loss
from purerec.response.embeddings.towers.pairs import PairBatch, Pairs
from purerec.response.embeddings.towers.training import inputs_of

DENSE = optax.adagrad(0.1)
DENSE_STEPS = 4
START, DAYS = datetime(2024, 1, 1), 70


def large_log(users: int, items: int, rows: int, per_impression: bool) -> Dataset:
    """Items are drawn evenly, which is the worst case for the processor's caches."""
    rng = np.random.default_rng(0)
    kinds = np.where(rng.random(rows) < 0.1, Kind.CLICK, Kind.IMPRESSION if per_impression else Kind.CLICK)
    ids = {
        "user": rng.integers(users, size=rows, dtype=np.int32),
        "item": rng.integers(items, size=rows, dtype=np.int32),
    }
    number = pl.int_range(items)
    return Dataset(
        pl.DataFrame(ids | {"kind": kinds.astype(np.uint8)}),
        pl.select(group=(pl.int_range(users) % 16).cast(pl.String)),
        pl.select(item_id=number, name=None, category=(number % 1000).cast(pl.String), price=1.0 + number % 997),
    )


@partial(jax.jit, donate_argnums=0)
def dense_step(carried: tuple[Any, optax.OptState], batch: PairBatch, facts: TowerInputs) -> tuple[Any, optax.OptState]:
    """The usual way: differentiate in whole tables, and let Optax update them."""

    def loss(learnt: Any) -> jax.Array:
        network, users, items = learnt
        return log_loss(network, users[batch.user], items[item_rows(batch)], batch, facts)

    learnt, memory = carried
    updates, memory = DENSE.update(jax.grad(loss)(learnt), memory)
    return optax.apply_updates(learnt, updates), memory


def rates(
    step: Callable[..., Any], state: Any, batches: Iterable[PairBatch], facts: TowerInputs
) -> tuple[float, float]:
    """Rows a second on the clock and a second of CPU, with making the batches and without the step that compiles."""
    remaining, rows = iter(batches), 0
    state = jax.block_until_ready(step(state, next(remaining), facts))
    started, cpu_started = time.perf_counter(), time.process_time()
    for batch in remaining:
        state, rows = step(state, batch, facts), rows + len(batch.user)
    jax.block_until_ready(state)
    return rows / (time.perf_counter() - started), rows / (time.process_time() - cpu_started)


def speed(options: argparse.Namespace) -> None:
    print(f"{options.rows:,} rows, {options.users:,} users, {options.items:,} items, on {jax.default_backend()}")
    for per_impression in (True, False):
        log = large_log(options.users, options.items, options.rows, per_impression)
        rng = np.random.default_rng(0)
        pairs = Pairs.of(log, per_impression, rng)
        facts, epoch = inputs_of(log, pairs), partial(pairs.batches, ~pairs.held_out, rng)
        for mlp_head in (False, True):
            first = partial(steps.first_state, facts, mlp_head, rng)
            clock, cpu = rates(steps.train_step, first(), epoch(), facts)
            state = first()
            learnt = state.network, state.users.vectors, state.items.vectors
            dense, _ = rates(dense_step, (learnt, DENSE.init(learnt)), islice(epoch(), DENSE_STEPS), facts)
            name = f"{'towers-mlp' if mlp_head else 'towers'}, {'impressions' if per_impression else 'positives'}"
            print(f"{name:24} {clock:10,.0f} rows/s ({cpu:,.0f} a CPU second), {clock / dense:.0f}x dense Adagrad")


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def change(values: np.ndarray, baseline: np.ndarray) -> str:
    """The mean, and its change from the baseline's with a 95% interval over users."""
    gain = ratio_interval(values - baseline, baseline)
    return f"{values.mean():.3f} ({gain.value:+.1%}, {gain.low:+.1%} to {gain.high:+.1%})"


def journey(options: argparse.Namespace) -> None:
    """Top 10 by predicted revenue, of all items and of those new to the household."""
    data = Journey()
    households = data.test.select("user_id").unique().sort("user_id")
    bought, baselines = data.test.join(data.items, on="item_id"), dict[str, pl.DataFrame]()
    models: dict[str, purerec.Model] = {}
    for name in get_args(ModelName):
        model, seconds = timed(partial(data.fit, model=name))
        models[name] = model
        print(f"{name}: fit in {seconds:.0f} CPU s")
        for scope, excluded in (("all items", None), ("new items", data.events.select("user_id", "item_id"))):
            slates = model.recommend(households["user_id"], seed=0, explore=0, influence=0, exclude=excluded)
            earned = slates.join(bought, on=["user_id", "item_id"]).group_by("user_id").agg(pl.len(), pl.sum("price"))
            earned = households.join(earned, on="user_id", how="left", maintain_order="left").fill_null(0)
            baseline = baselines.setdefault(scope, earned)
            hits, revenue = (
                change(*(t[c].to_numpy().astype(float) for t in (earned, baseline))) for c in ("len", "price")
            )
            print(f"  {scope}: hits {hits}, revenue {revenue}")
    report_slate_costs(models)


def report_slate_costs(models: dict[str, purerec.Model]) -> None:
    """For all users at influence 0.5, on one thread, against the first model. The best of five turns."""
    runs = [partial(model.recommend, seed=0, influence=0.5, threads=1) for model in models.values()]
    best = np.min([[timed(run)[1] for run in runs] for _ in range(5)], axis=0)
    for (name, model), seconds in zip(models.items(), best, strict=True):
        print(f"{name}: {1000 * seconds / len(model.users):.2f} CPU ms a slate, {seconds / best[0]:.1f}x")


def impression_log(users: int, items: int, rows: int) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Clicks follow eight hidden factors, half of whose variance comes from a user's group or an item's category."""
    rng = np.random.default_rng(0)
    group, category = rng.integers(12, size=users), rng.integers(40, size=items)
    tastes = rng.normal(size=(12, 8))[group] + rng.normal(size=(users, 8))
    traits = rng.normal(size=(40, 8))[category] + rng.normal(size=(items, 8))
    user, item = rng.integers(users, size=rows), rng.integers(items, size=rows)
    chance = expit(0.2 * np.vecdot(tastes[user], traits[item]) + rng.normal(-2.8, 0.5, items)[item])
    events = pl.DataFrame({"user_id": user, "item_id": item, "click": rng.random(rows) < chance, "chance": chance})
    events = events.with_columns(timestamp=START + pl.duration(seconds=pl.int_range(rows) * DAYS * 86_400 // rows))
    catalogue = pl.DataFrame({"item_id": range(items), "category": category})
    return events, catalogue, pl.DataFrame({"user_id": range(users), "group": group})


def impressions(options: argparse.Namespace) -> None:
    """The last week's clicks, predicted from the weeks before."""
    events, items, users = impression_log(5_000, 2_000, options.rows)
    earlier = pl.col("timestamp") < START + timedelta(days=DAYS - 7)
    train, test = events.filter(earlier).drop("chance"), events.filter(~earlier)
    clicks = test["click"].to_numpy()

    def loss(chance: np.ndarray) -> float:
        return -np.log(np.where(clicks, chance, 1 - chance)).mean()

    least, most = loss(test["chance"].to_numpy()), loss(np.full(len(test), train["click"].mean()))
    print(f"log loss {most:.4f} from the mean click rate, {least:.4f} from the true chances")
    losses = {}
    for name in get_args(ModelName):
        model, seconds = timed(partial(purerec.fit, train, items, users, model=name))
        chance = model.predict(test["user_id"], test["item_id"])["response"].to_numpy()
        losses[name] = loss(chance)
        print(
            f"{name:11} log loss {losses[name]:.4f} ({losses[name] / losses['factors']:.3f}x ALS), "
            f"{(most - losses[name]) / (most - least):.0%} of the way to the truth, "
            f"predicted / observed clicks {chance.mean() / clicks.mean():.3f}, fit in {seconds:.0f} CPU s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {run: commands.add_parser(run.__name__, help=run.__doc__) for run in (speed, journey, impressions)}
    for run, command in parsers.items():
        command.set_defaults(run=run)
    parsers[speed].add_argument("--users", type=int, default=1_000_000)
    parsers[speed].add_argument("--items", type=int, default=5_000_000)
    parsers[speed].add_argument("--rows", type=int, default=2_000_000)
    parsers[impressions].add_argument("--rows", type=int, default=600_000)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
