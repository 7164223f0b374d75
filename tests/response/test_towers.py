import subprocess
import sys
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import purerec
from purerec.data import read_dataset
from purerec.policy import Sampled
from purerec.policy.batch import user_problem
from purerec.response.embeddings.base import MlpHead
from purerec.response.embeddings.towers import steps, training
from purerec.response.embeddings.towers.network import TrainableHead
from purerec.response.embeddings.towers.pairs import Pairs, item_sides
from purerec.response.embeddings.towers.training import fit_towers
from purerec.response.features.table import ROW
from purerec.response.histories import ItemLists
from purerec.response.search import Search, find_candidates
from purerec.response.user_states import states_of
from purerec.runtime import extras
from tests.shop import make_shop

USERS, ITEMS = 600, 200


def true_chances():
    """Users like one category of four, and differ in activity. Items differ in appeal."""
    rng = np.random.default_rng(0)
    liked = np.arange(USERS)[:, None] % 4 == np.arange(ITEMS) % 4
    return expit(2.5 * liked + rng.normal(-3.3, 0.8, ITEMS) + rng.normal(0, 0.4, (USERS, 1)))


def generated_log(per_impression):
    """The last item has a category and no events."""
    rng, chances = np.random.default_rng(1), true_chances()
    clicked = rng.random(chances.shape) < chances
    logged = rng.random(chances.shape) < 0.5 if per_impression else clicked
    user, item = np.nonzero(logged[:, :-1])
    events = {"user_id": [f"u{n:03}" for n in user], "item_id": [f"p{n:03}" for n in item]}
    if per_impression:
        events["click"] = clicked[user, item]
    items = {"item_id": [f"p{n:03}" for n in range(ITEMS)], "category": [f"c{n % 4}" for n in range(ITEMS)]}
    users = {"user_id": [f"u{n:03}" for n in range(USERS)]}
    return read_dataset(*map(pl.DataFrame, (events, items, users)))


def predicted_chances(towers):
    return np.array([towers.probability(user, towers.items) for user in range(USERS)])


@pytest.fixture(scope="module")
def positives():
    return generated_log(per_impression=False)


@pytest.fixture(scope="module")
def mlp_model():
    return purerec.fit(*make_shop(users=120), model="towers-mlp")


@pytest.mark.parametrize("per_impression", [False, True])
@pytest.mark.parametrize("mlp_head", [False, True])
def test_probabilities_are_calibrated_with_or_without_sampled_negatives(mlp_head, per_impression):
    log = generated_log(per_impression)
    predicted = predicted_chances(fit_towers(log, mlp_head, per_impression, seed=0))
    ours, truth = predicted[:, :-1].ravel(), true_chances()[:, :-1].ravel()
    assert ours.mean() == pytest.approx(truth.mean(), rel=0.1)
    assert np.corrcoef(ours, truth)[0, 1] > 0.85
    for fifth in np.array_split(np.argsort(ours), 5):
        assert ours[fifth].mean() == pytest.approx(truth[fifth].mean(), rel=0.2, abs=0.02)
    likes_the_new_item = np.arange(USERS) % 4 == (ITEMS - 1) % 4
    assert predicted[likes_the_new_item, -1].mean() > 1.5 * predicted[~likes_the_new_item, -1].mean()


def test_training_stops_early_and_keeps_the_best_epoch(positives, monkeypatch):
    towers = fit_towers(positives, False, False, seed=0)
    best = int(np.argmin(towers.validation_losses)) + 1
    assert best < len(towers.validation_losses) < 30
    monkeypatch.setattr(training, "_MAX_EPOCHS", best)
    assert np.array_equal(fit_towers(positives, False, False, seed=0).items, towers.items)


def test_an_epoch_counts_each_training_pair_once(positives):
    pairs, counted = Pairs.of(positives, False, np.random.default_rng(0)), np.zeros((USERS, ITEMS))
    for batch in pairs.batches(~pairs.held_out, np.random.default_rng(0)):
        np.add.at(counted, (batch.user, batch.item), batch.clicks)
    assert np.array_equal(counted[pairs.rows.user, pairs.rows.item], ~pairs.held_out)
    assert counted.sum() == np.sum(~pairs.held_out)


def test_a_step_moves_only_its_own_rows():
    table = steps.IdTable.of(jnp.zeros((5, 2))).stepped(np.array([1, 3, 1]), jnp.array([[1.0, -1], [2, 2], [1, -1]]))
    assert np.array_equal(np.sign(table.vectors), [[0, 0], [-1, 1], [0, 0], [-1, -1], [0, 0]])
    assert np.allclose(table.squares - table.squares[0], [0, 2, 0, 4, 0])


def test_the_stored_head_is_the_trained_one():
    rng = np.random.default_rng(0)
    trained = TrainableHead(rng)
    user, items = rng.standard_normal(32, np.float32), rng.standard_normal((50, 32), np.float32)
    stored = MlpHead(**{name: np.array(part) for name, part in vars(trained).items()})
    assert np.allclose(stored.affinity(user, items), trained(user, items) + items @ user, atol=1e-4)


def test_side_features_leave_out_columns_that_name_single_items(shop):
    items = read_dataset(shop.events, shop.items.with_columns(barcode="x" + pl.col("item_id"))).items
    category, price, brand = item_sides(items).T
    assert [len(set(feature)) for feature in (category, price, brand)] == [8, 16, 2]
    assert category.max() < price.min()
    assert price.max() < brand.min()


def test_towers_find_tastes_for_known_users_and_fresh_histories(shop):
    model = purerec.fit(*shop, model="towers", objective="engagement", repeats="exclude")
    number = pl.col("user_id", "item_id").str.slice(1).cast(int) % 8
    slates = model.recommend(k=3, seed=0).select(number)
    assert (slates["user_id"] == slates["item_id"]).mean() > 0.7
    embeddings = model.snapshot.embeddings
    vector = embeddings.fold_in(np.arange(3, 80, 8, dtype=np.int32), np.zeros(10, np.float32))
    assert (embeddings.items @ vector).reshape(-1, 8).mean(axis=0).argmax() == 3


def test_the_mlp_head_is_solved_by_sampling_and_keeps_the_calibrated_response(mlp_model):
    plan = mlp_model.plan(influence=1)
    (solved,) = plan.map_solved(lambda solved: solved, plan.resolve(["u003"]))
    problem = user_problem(solved.problems, 0)
    assert isinstance(problem.utility, Sampled)
    assert np.allclose(problem.prior_utility(), solved.shortlist.response * solved.shortlist.counted_value)
    assert not np.allclose(solved.solution.utility, solved.solution.prior, rtol=1e-3)


def test_the_mlp_head_supplies_the_affinity(mlp_model):
    embeddings = mlp_model.snapshot.embeddings
    head = replace(embeddings.head, output=np.ones_like(embeddings.head.output))
    snapshot = replace(mlp_model.snapshot, embeddings=replace(embeddings, head=head))
    nothing = ItemLists.empty(1)
    search = Search(mlp_model.plan().scope.pools, 0, nothing, nothing)
    found = find_candidates(snapshot, states_of(snapshot, np.array([3])), search)
    user, items = embeddings.users[3], embeddings.items[found.lists.items]
    hidden = np.maximum(user @ head.user_weights + items @ head.item_weights + head.bias, 0).sum(axis=1)
    assert hidden.max() > 0.1
    np.testing.assert_allclose(found.feature(ROW.affinity), items @ user + hidden, rtol=1e-4, atol=1e-4)


def test_a_users_policy_does_not_depend_on_the_batch(mlp_model):
    plan = mlp_model.plan(influence=1)
    together = plan.policies(["u001", "u002", "u003"]).filter(user_id="u003").drop("user_id")
    assert together.equals(plan.policy("u003"))


def test_a_saved_model_recommends_without_jax(mlp_model, tmp_path):
    mlp_model.save(tmp_path / "model")
    script = (
        "import sys, purerec; sys.modules.update(jax=None, optax=None, equinox=None);"
        "print(purerec.load(sys.argv[1]).recommend(['u003'], seed=1, influence=1).write_csv(), end='')"
    )
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True, text=True, check=True)
    assert run.stdout == mlp_model.recommend(["u003"], seed=1, influence=1).write_csv()


def test_a_log_of_three_rows_fits():
    events = pl.DataFrame({"user_id": ["a", "a", "b"], "item_id": ["x", "y", "z"]})
    slates = purerec.fit(events, model="towers").recommend(["b"], seed=0, influence=1)
    assert set(slates["item_id"]) == {"x", "y"}
    assert slates["response"].is_between(0, 1).all()


def test_a_missing_extra_is_named_before_the_log_is_read(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    with pytest.raises(purerec.PurerecError, match=r'pip install "purerec\[neural\]"'):
        purerec.fit("no-such-file.csv", model="towers")


def test_an_unknown_model_or_one_with_given_embeddings_is_refused():
    with pytest.raises(purerec.InputError, match="factors, towers, towers-mlp"):
        purerec.fit("no-such-file.csv", model="tower")
    with pytest.raises(purerec.InputError, match="not both"):
        purerec.fit("no-such-file.csv", model="towers", user_embeddings=np.zeros((2, 2)))
