import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_matrix
from scipy.sparse.linalg import svds

import purerec
from purerec.response.embeddings.given import GivenEmbeddings

pytestmark = pytest.mark.filterwarnings("ignore:.* items of .* will not be shown")

USERS, ITEMS = [f"u{user:03}" for user in range(300)], [f"p{item:03}" for item in range(240)]
NOISE = np.random.default_rng(0).normal(0, 0.05, (540, 8))
USER_VECTORS, ITEM_VECTORS = np.eye(8)[np.arange(300) % 8] + NOISE[:300], np.eye(8)[np.arange(240) % 8] + NOISE[300:]
OWN = {"user_embeddings": (USERS, USER_VECTORS), "item_embeddings": (ITEMS, ITEM_VECTORS)}


@pytest.fixture(scope="module")
def sparse(shop):
    return shop.events.sample(1500, seed=0)


@pytest.fixture(scope="module")
def own(sparse):
    return purerec.fit(sparse, **OWN)


def table(name, ids, vectors):
    return pl.DataFrame({name: ids}).hstack(pl.from_numpy(vectors))


def favourite_share(model, users=None):
    slates = model.recommend(users, seed=0)
    return (slates["user_id"].str.slice(1).cast(int) % 8 == slates["item_id"].str.slice(1).cast(int) % 8).mean()


def test_good_embeddings_beat_als_on_a_sparse_log(sparse, own):
    assert favourite_share(own) > 0.9
    assert favourite_share(own) > favourite_share(purerec.fit(sparse)) + 0.1


def test_embeddings_that_memorised_a_log_of_noise_earn_little_trust(shop):
    rng = np.random.default_rng(0)
    user, item = rng.integers(300, size=6000), rng.integers(2000, size=6000)
    events = pl.DataFrame({"user_id": user, "item_id": item, "timestamp": shop.events["timestamp"][:6000]})
    left, scales, right = svds(csr_matrix((np.ones(6000), (user, item))), 32, rng=0)
    model = purerec.fit(events, user_embeddings=left * scales, item_embeddings=right.T, repeats="exclude")
    true_chance = 6000 / (300 * 2000) * model.horizon.days / 200
    assert model.recommend(explore=0, influence=0, seed=0)["response"].mean() < 2.5 * true_chance


def test_long_vectors_from_elsewhere_are_not_taken_for_a_factorisation_of_the_log(model):
    rng = np.random.default_rng(0)
    users, items = (rng.normal(size=(count, 200)).astype(np.float32) for count in (300, 240))
    assert not GivenEmbeddings(users, items, model.snapshot.histories, 0).factorises_log
    own = model.snapshot.embeddings
    assert GivenEmbeddings(own.users, own.items, model.snapshot.histories, 0).factorises_log


def test_items_that_only_the_embeddings_know_are_reported(sparse):
    with pytest.warns(UserWarning, match=f"{240 - sparse['item_id'].n_unique()} items of item_embeddings"):
        purerec.fit(sparse, **OWN)


def test_a_user_whom_only_the_embeddings_know(sparse):
    assert favourite_share(purerec.fit(sparse.filter(pl.col("user_id") != "u006"), **OWN), "u006") >= 0.8


def test_every_form_gives_the_same_model(sparse, own, tmp_path):
    table("user_id", USERS, USER_VECTORS).reverse().write_csv(tmp_path / "users.csv", separator=";")
    np.savez(tmp_path / "items.npz", ids=np.array(ITEMS), values=ITEM_VECTORS)
    forms = [
        (tmp_path / "users.csv", tmp_path / "items.npz"),
        (dict(zip(USERS, USER_VECTORS, strict=True)), pl.DataFrame({"item_id": ITEMS, "vector": ITEM_VECTORS})),
        (table("User ID", USERS, USER_VECTORS).to_pandas(), table("id", ITEMS, ITEM_VECTORS).to_arrow()),
    ]
    for users, items in forms:
        assert purerec.fit(sparse, user_embeddings=users, item_embeddings=items).fingerprint == own.fingerprint


def test_bare_arrays_are_indexed_by_whole_number_ids(sparse):
    numbered = sparse.with_columns(pl.col("user_id", "item_id").str.slice(1).cast(int))
    model = purerec.fit(numbered, user_embeddings=USER_VECTORS, item_embeddings=ITEM_VECTORS)
    np.testing.assert_allclose(model.snapshot.embeddings.items, ITEM_VECTORS[model.items["item_id"].cast(int)], 1e-6)


@pytest.mark.parametrize("form", ["one", "category", "item"])
def test_own_covariances_reach_the_problem(shop, sparse, form):
    scale = np.ones(240) if form == "one" else 1.0 + np.arange(240) % 8
    given = {
        "one": np.eye(8),
        "category": {f"c{code}": np.eye(8) * (1 + code) for code in range(8)},
        "item": (ITEMS, np.ones((240, 8)) * scale[:, None]),
    }
    model = purerec.fit(sparse, shop.items, **OWN, covariances=given[form])
    plan = model.plan(influence=1)
    (solved,) = plan.map_solved(lambda solved: solved, plan.resolve("u001"))
    used = solved.problems.covariances[solved.problems.cells] * solved.problems.spread[:, None, None]
    np.testing.assert_allclose(used, np.eye(8) * scale[solved.shortlist.lists.items, None, None])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item_embeddings": None}, "together"),
        ({"user_embeddings": USER_VECTORS}, "bare array"),
        ({"user_embeddings": (USERS, USER_VECTORS[:, :4])}, "same length"),
        ({"user_embeddings": (USERS[1:], USER_VECTORS)}, "one row of numbers for each id"),
        ({"user_embeddings": (USERS, USER_VECTORS * np.nan)}, "NaN"),
        ({"user_embeddings": (["u001"] * 300, USER_VECTORS)}, "more than once"),
        ({"item_embeddings": (USERS, USER_VECTORS)}, "matches none"),
        ({"covariances": -np.eye(8)}, "positive semi-definite"),
        ({"covariances": (ITEMS, np.ones((240, 3)))}, "8 dimensions"),
    ],
)
def test_bad_models_are_refused(sparse, change, message):
    with pytest.raises(purerec.InputError, match=message):
        purerec.fit(sparse, **OWN | change)


def test_item_vectors_alone_place_items_that_have_no_events(shop, sparse):
    new = ITEMS[-16:]
    events = sparse.filter(~pl.col("item_id").is_in(new))
    model = purerec.fit(events, shop.items.select("item_id"), item_embeddings=OWN["item_embeddings"])
    user, item = (pl.col(name).str.slice(1).cast(int) % 8 for name in ("user_id", "item_id"))
    policies = model.plan(k=1, rules={"allow_items": new}).policies()
    right = policies.filter(user == item)["propensity"].sum() / policies["propensity"].sum()
    # Five events do not always reveal a taste. No guess does much better than each user's most chosen category.
    votes = events.group_by(taste=user, user="user_id").agg(item.mode().alias("most")).explode("most")
    best = votes.group_by("user").agg((pl.col("most") == pl.col("taste")).mean())["most"].mean()
    assert right > 0.85 * best > 0.65
