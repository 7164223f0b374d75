import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from intervals import simulate_bandits, simulate_logs

import purerec
from purerec import Experiment, Simulator
from purerec.data import write_table
from tests.shop import make_shop

ARMS = Path(__file__).parents[2] / "docs" / "arms.toml"


@pytest.fixture(scope="module")
def uncertain():
    """A model whose users are unsure enough of the items for display to matter."""
    model = purerec.fit(*make_shop(repeats=False))
    return replace(model, gaussians=replace(model.gaussians, covariances=20 * model.gaussians.covariances))


def test_the_truth_is_the_papers_utility(uncertain):
    plan = replace(uncertain, cautions={}).plan(k=5, influence=0.5)  # The paper counts every value in full.
    policies = plan.policies()
    for influence, utility in ((0, "prior_utility"), (0.5, "utility")):
        expected = np.average(policies[utility], weights=policies["propensity"])
        assert Simulator(uncertain, influence).earnings(plan).value == pytest.approx(expected, rel=1e-3)


def test_the_shape_of_the_lift_decides_which_plan_adds_more(model):
    usual, novel = (model.plan(5, rules, influence=0) for rules in (None, {"min_new_items": 5}))

    def added(lift):
        return [Simulator(model, influence=0, lift=lift).added(plan) for plan in (usual, novel)]

    proportional, discovery, reminder = map(added, ("proportional", "discovery", "reminder"))
    assert proportional[0] == pytest.approx(5 * 0.5 * Simulator(model, influence=0).earnings(usual).value)
    assert (
        discovery[1] > discovery[0] and reminder[0] > reminder[1] and added("none") == pytest.approx([0, 0], abs=1e-9)
    )
    assert added(lambda pairs: 0.01 / pairs["value"] * pairs["new"])[1] == pytest.approx(0.05)
    with pytest.raises(purerec.InputError, match="proportional, discovery"):
        Simulator(model, lift="flat")


def test_compare_finds_a_lift_that_owes_nothing_to_the_chance_of_buying(model):
    world = Simulator(model, influence=0, lift=lambda pairs: 0.5 / pairs["value"].clip(5))
    trial = world.trial(Experiment(model, ARMS, k=5))
    # One 95% interval misses for one model in twenty, so the truth is sought between the mean ends of three.
    results = [purerec.compare(*trial.run(seed, copies=30)) for seed in range(3)]
    lifts = [(result.arms[-2].lift, result.on_slates.lift, result.overall.lift) for result in results]
    prior, own, whole = np.mean([[(lift.low, lift.high) for lift in run] for run in lifts], axis=0)
    true_own = np.average([trial.true_lifts[arm.name] for arm in results[0].arms[:-1]], weights=[1, 4, 4])
    assert own[0] < true_own < own[1]
    assert np.ptp(own) < 0.85 * np.ptp(whole)
    assert "slates' own items" in str(results[0])
    assert 0 < prior[0] < trial.true_lifts["prior"] < prior[1]
    assert trial.true_lifts["prior"] == pytest.approx(2.5, rel=0.03)


def test_a_refitted_model_is_estimated_without_bias_and_intervals_cover(shop, model):
    old = purerec.fit(shop.events.sort("timestamp").head(9000), shop.items, shop.users)
    for figures in simulate_logs(old, model, logs=60).values():
        assert abs(figures.bias) < 3.5 * figures.bias_error
        assert figures.coverage >= 0.85
        assert figures.width_in_errors < 7


def test_heavy_weights_and_few_clicks_are_covered():
    for figures in simulate_bandits(logs=100, rows=4000, click_rate=0.01).values():
        assert figures.coverage >= 0.88


def test_the_loop_on_the_command_line(uncertain, tmp_path):
    def run(*arguments):
        command = [Path(sys.executable).with_name("purerec"), *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    uncertain.save(tmp_path / "model")
    assert run("recommend", "model", "--arms", ARMS, "--at", "2025-01-01", "--out", "log.csv").returncode == 0
    log = pl.read_csv(tmp_path / "log.csv")
    write_table(log.filter(slot=1).select("user_id", "item_id", "time", price=2.0), tmp_path / "sales.csv")
    compared = run("compare", "log.csv", "--outcomes", "sales.csv", "--json")
    result = json.loads(compared.stdout)
    assert ([arm["lift"] and arm["lift"]["value"] for arm in result["arms"]], result["split_ok"]) == (
        [2, 2, 2, None],
        True,
    )
    estimated = json.loads(run("estimate", "log.csv", "--target", "model", "--outcomes", "sales.csv", "--json").stdout)
    assert [estimated[name]["value"] for name in ("ips", "snips", "dr")] == pytest.approx([0.1] * 3, abs=0.03)
