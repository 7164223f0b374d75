import numpy as np
import pytest

from purerec.evaluation.baselines.ranking import Interactions, Queries
from purerec.evaluation.baselines.tuning import Baselines
from purerec.response import Bar

USERS, ITEMS, K = 120, 60, 5


def make_log(funnel, bar):
    """Even users keep to even items, and odd ones to odd items."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(USERS), 12)
    item = 2 * rng.integers(0, ITEMS // 2, len(user)) + user % 2
    time = -6 * rng.random(len(user), np.float32)
    return Interactions(user, item, time, rng.random(len(user)) < 0.5, (USERS + 1, ITEMS), funnel, bar)


def slates_of(log, eligible, values):
    rows = np.append(np.arange(USERS), -1)
    baselines = Baselines.tuned(log, eligible, K, values, seed=0)
    shown = baselines.slates(Queries(rows, log.barred()[rows], eligible, K))
    return baselines.settings, {name: slates.item.reshape(len(rows), K) for name, slates in shown}


def test_each_baseline_ranks_as_it_says():
    log, values = make_log(False, Bar.NOTHING), np.geomspace(1, 9, ITEMS)
    settings, slates = slates_of(log, np.ones(ITEMS, bool), values)

    def faded(name):
        counts = np.zeros((USERS, ITEMS))
        np.add.at(counts, (log.user, log.item), 0.5 ** (-log.time / settings[name]["half_life"]))
        return counts

    popular = np.argsort(-np.minimum(faded("popularity"), 1).sum(axis=0))[:K]
    assert (slates["popularity"] == popular).all()
    assert (slates["buy-again"][:-1] == np.argsort(-faded("buy-again"))[:, :K]).all()
    by_value = faded("buy-again") ** settings["buy-again"]["power"] * values
    assert (slates["buy-again × value"][:-1] == np.argsort(-by_value)[:, :K]).all()
    assert (slates["ALS"][:-1] % 2 == np.arange(USERS)[:, None] % 2).mean() > 0.95
    assert values[slates["ALS × value"]].mean() > values[slates["ALS"]].mean()
    assert (slates["ALS"][-1] == popular).all() and (slates["buy-again"][-1] == popular).all()


@pytest.mark.parametrize("funnel", [False, True])
def test_baselines_fill_their_slates_within_eligibility_and_the_repeats_setting(funnel):
    log, eligible = make_log(funnel, Bar.PURCHASED if funnel else Bar.SEEN), np.arange(ITEMS) % 3 > 0
    barred = {
        (user, item)
        for user, item, bought in zip(log.user, log.item, log.purchase, strict=True)
        if bought or not funnel
    }
    _, slates = slates_of(log, eligible, np.linspace(-1, 3, ITEMS))
    assert len(slates) == 6
    for items in slates.values():
        assert eligible[items].all()
        assert all(len(set(slate)) == K for slate in items)
        assert not barred & {(user, item) for user, slate in enumerate(items) for item in slate}
    assert (slates["buy-again"] == slates["popularity"]).all() != funnel
