from itertools import pairwise

import numpy as np
import pytest

from purerec.policy.constraints.limits import BatchLimits
from purerec.policy.constraints.projection import project
from purerec.policy.constraints.user_limits import user_limits
from purerec.runtime.errors import InputError
from purerec.slates.draw import chances, draw, slate_distribution
from purerec.slates.fixed_point import UNIT
from purerec.slates.keys import slate_id, user_uniforms
from tests.random_rules import random_batch_limits
from tests.slates.reference import slot_propensities, systematic_slate


def random_policy(rng, batch, start, stop):
    """Feasible only to 1e-9, as a solver's is."""
    policy = np.empty(stop - start)
    point = rng.normal(size=policy.size).round(rng.choice([0, 15])) * rng.choice([0.0, 0.02, 0.1, 1.0, 1e6])
    project(point, user_limits(batch, start, stop), policy)
    return policy + rng.uniform(-1e-9, 1e-9, policy.size) * rng.integers(2)


def random_user(rng, most=40):
    size = int(rng.integers(1, most))
    batch = random_batch_limits(rng, size)
    return batch, random_policy(rng, batch, 0, size), rng.normal(size=size).round(1)


def draw_many(batch, policy, utility, uniforms):
    copies = uniforms.size
    tiled = batch._replace(
        category=np.tile(batch.category, copies), new=np.tile(batch.new, copies), pinned=np.tile(batch.pinned, copies)
    )
    offsets = np.arange(copies + 1) * policy.size
    drawn = draw(offsets, np.tile(policy, copies), np.tile(utility, copies), tiled, uniforms)
    return drawn._replace(row=drawn.row % policy.size)


def test_every_possible_slate_keeps_every_rule_and_together_they_are_the_policy():
    rng = np.random.default_rng(0)
    for case in range(3000):
        batch, policy, utility = random_user(rng, 40 if case % 10 else 400)
        limits = user_limits(batch, 0, policy.size)
        rows, weights, positions = slate_distribution(policy, utility, limits)
        slates, size = rows[positions], round(1 / limits.cap)
        assert weights.sum() == UNIT and weights.min() > 0 and len(slates) <= len(rows)
        assert slates.shape[1] == size and (np.diff(np.sort(slates)) > 0).all()
        pinned = np.flatnonzero(batch.pinned)
        free = ~np.isin(slates, pinned)
        assert (free == free[0]).all() and free[0].sum() == size - pinned.size
        assert (np.diff(utility[slates[:, free[0]]]) <= 0).all()
        if batch.pinned.max(initial=0) <= size:
            assert (slates[:, batch.pinned[pinned] - 1] == pinned).all()
        assert batch.new[slates].sum(axis=1).min() >= round(limits.min_new * size)
        for code in set(batch.category[batch.category >= 0]):
            assert (batch.category[slates] == code).sum(axis=1).max() <= (batch.max_per_category or size)
        included = np.bincount(slates.ravel(), np.repeat(weights, size), policy.size) / UNIT
        assert np.abs(included - policy * size).max() < 1e-6


def test_sampled_frequencies_match_both_propensities():
    rng = np.random.default_rng(1)
    uniforms = user_uniforms(0, map(str, range(4000)))
    for _ in range(100):
        batch, policy, utility = random_user(rng)
        exact = chances([0, policy.size], policy, utility, batch)
        drawn = draw_many(batch, policy, utility, uniforms)
        np.testing.assert_array_equal(drawn.propensity, exact.propensity[drawn.row])
        np.testing.assert_array_equal(drawn.slot_propensity, exact.slot_propensity[drawn.row, drawn.slot - 1])
        seen = np.zeros_like(exact.slot_propensity)
        np.add.at(seen, (drawn.row, drawn.slot - 1), 1 / uniforms.size)
        for frequency, chance in (seen, exact.slot_propensity), (seen.sum(axis=1), exact.propensity):
            assert (np.abs(frequency - chance) <= 5 * np.sqrt(chance * (1 - chance) / uniforms.size) + 5e-4).all()


@pytest.mark.parametrize("off", ["min_new", "max_per_category"])
def test_the_kernels_match_the_reference(off):
    rng = np.random.default_rng(2)
    for _ in range(200):
        size = int(rng.integers(1, 40))
        batch = random_batch_limits(rng, size, pins=False)._replace(**{off: 0})
        policy, utility, limits = random_policy(rng, batch, 0, size), rng.random(size), user_limits(batch, 0, size)
        group = limits.category if limits.categories else batch.new & (limits.min_new > 0)
        exact = chances([0, size], policy, utility, batch)
        table = slot_propensities(exact.propensity, utility, group)
        np.testing.assert_array_equal(exact.slot_propensity[:, : table.shape[1]], table)
        for uniform in 0.0, rng.random(), 1 - 2.0**-32:
            drawn = draw([0, size], policy, utility, batch, [uniform])
            np.testing.assert_array_equal(drawn.row, systematic_slate(exact.propensity, utility, group, uniform))


def test_a_users_slate_does_not_depend_on_the_rest_of_the_batch():
    rng = np.random.default_rng(3)
    for _ in range(30):
        offsets = np.r_[0, rng.integers(0, 15, 12).cumsum()]
        spans = list(pairwise(offsets))
        batch = random_batch_limits(rng, offsets[-1])
        policy = np.concatenate([random_policy(rng, batch, *span) for span in spans])
        utility, uniforms = rng.random(policy.size), rng.random(12)
        together = draw(offsets, policy, utility, batch, uniforms)
        for user, (start, stop) in enumerate(spans):
            own = batch._replace(
                category=batch.category[start:stop], new=batch.new[start:stop], pinned=batch.pinned[start:stop]
            )
            alone = draw([0, stop - start], policy[start:stop], utility[start:stop], own, uniforms[user : user + 1])
            for column, expected in zip(together[1:], alone._replace(row=alone.row + start)[1:], strict=True):
                np.testing.assert_array_equal(column[together.user == user], expected)


def test_few_candidates_make_a_short_slate():
    drawn = draw([0, 0, 2], [0.5, 0.5], [1.0, 2.0], BatchLimits(10), [0.3, 0.9])
    assert [column.tolist() for column in drawn] == [[1, 1], [1, 0], [1, 2], [1.0, 1.0], [1.0, 1.0]]


def test_pins_beyond_a_short_slate_end_it_in_their_order():
    rules = BatchLimits(10, pinned=np.array([9, 0, 5, 0], np.int32))
    assert draw([0, 4], [0.25] * 4, [4.0, 1, 3, 2], rules, [0.5]).row.tolist() == [3, 1, 2, 0]


@pytest.mark.parametrize(
    ("policy", "limits", "message"),
    [
        ([0.7, 0.1, 0.1, 0.1], BatchLimits(2), "breaks its limits"),
        ([0.2, 0.2, 0.2, 0.2], BatchLimits(2), "breaks its limits"),
        ([0.0, 0.0, 0.0, 0.0], BatchLimits(2), "breaks its limits"),
        ([0.5, 0.5, 0.5, 0.0], BatchLimits(2), "breaks its limits"),
        ([0.5, 0.5, 0.0, 0.0], BatchLimits(2, 0.0, np.array([0, 0, 1, 1], np.int32), 1), "breaks its limits"),
        ([0.25] * 4, BatchLimits(2, new=np.arange(4) == 0, min_new=1), "breaks its limits"),
        ([0.25] * 4, BatchLimits(2, pinned=np.array([0, 1, 0, 0], np.int32)), "breaks its limits"),
        ([0.5, 0.0, 0.5, 0.0], BatchLimits(2, pinned=np.array([0, 1, 0, 0], np.int32)), "breaks its limits"),
        ([0.5, 0.5, np.nan, 0.0], BatchLimits(2), "policy must be 4 finite"),
        ([0.25] * 4, BatchLimits(2, max_per_category=1), "category must be 4"),
        ([0.25] * 4, BatchLimits(0), "k must be"),
    ],
)
def test_a_wrong_policy_is_refused(policy, limits, message):
    with pytest.raises(InputError, match=message):
        draw([0, 4], policy, np.zeros(4), limits, [0.5])


def test_keys_depend_on_all_their_parts_and_on_no_other_user():
    assert user_uniforms(1, ["a", "b"])[1] == user_uniforms(1, ["b"])[0] != user_uniforms(2, ["b"])[0]
    assert user_uniforms(1, ["12"]) != user_uniforms(11, ["2"])
    assert list(user_uniforms([2, 1], ["b", "b"])) == [user_uniforms(seed, ["b"])[0] for seed in (2, 1)]
    assert slate_id(1, "plan", "b") == slate_id(np.int64(1), "plan", "b")
    parts = [(1, "p", "ab", ""), (2, "p", "ab", ""), (1, "pa", "b", ""), (1, "p", "b", "a"), (1, "p", "b", "")]
    assert len({slate_id(*arguments) for arguments in parts}) == len(parts)


def test_rounding_never_asks_a_certain_item_to_give_way():
    """Category 0 is full, with an old item in every slate, and rounding leaves the new items a unit short."""
    rules = BatchLimits(4, 0.0, np.array([0, 0, 0, 1, 1, 2, 2], np.int32), 2, np.isin(np.arange(7), [1, 2, 3, 4]), 2)
    propensity = np.array([1, 0.5, 0.5, 0.25, 0.75 - 2.0**-32, 0.5, 0.5 + 2.0**-32])
    exact = chances([0, 7], propensity / 4, [7.0, 6, 5, 2, 1, 4, 3], rules).propensity
    assert (exact[0], exact[:3].sum(), exact[1:5].sum(), exact.sum()) == (1, 2, 2, 4)
