import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import purerec
from purerec import Experiment, Simulator, compare, estimate
from purerec.data import write_table
from purerec.evaluation.influence import Contrasts, estimate_influence
from tests.shop import make_shop

ARMS = Path(__file__).parents[1] / "arms.toml"


@pytest.fixture(scope="module")
def uncertain():
    """A model whose users are unsure enough of the items for display to matter."""
    model = purerec.fit(*make_shop(repeats=False))
    return replace(model, gaussians=replace(model.gaussians, covariances=20 * model.gaussians.covariances))


def test_the_truth_is_the_papers_utility(uncertain):
    plan = uncertain.plan(k=5, influence=0.5)
    policies = plan.policies()
    for influence, utility in ((0, "prior_utility"), (0.5, "utility")):
        expected = np.average(policies[utility], weights=policies["propensity"])
        assert Simulator(uncertain, influence).earnings(plan).value == pytest.approx(expected, rel=1e-3)


def test_a_refitted_model_is_estimated_without_bias_and_intervals_cover(shop, model):
    old = purerec.fit(shop.events.sort("timestamp").head(9000), shop.items, shop.users)
    world, target = Simulator(model, influence=0, miscalibration=0.5), model.plan(k=5, influence=0)
    trial, truth = world.trial(Experiment(old, ARMS, k=5)), world.earnings(target).clicks
    table = target.policies().filter(pl.col("propensity") > 0)
    runs = [trial.run(seed) for seed in range(60)]
    results = [estimate(log, table, outcomes=outcomes, window=model.horizon) for log, outcomes in runs]
    assert estimate(runs[0].log, target, outcomes=runs[0].outcomes).dr.value == pytest.approx(results[0].dr.value)
    checks = [([getattr(result, name) for result in results], truth) for name in ("ips", "snips", "dr")]
    lifts = [next(arm.lift for arm in compare(*run).arms if arm.name == "prior") for run in runs]
    for intervals, true in [*checks, (lifts, trial.true_lifts["prior"])]:
        values = np.array([interval.value for interval in intervals])
        assert abs(values.mean() - true) < 3.5 * values.std() / np.sqrt(len(values))
        assert np.mean([interval.low <= true <= interval.high for interval in intervals]) >= 0.85
        assert np.median([interval.high - interval.low for interval in intervals]) < 8 * values.std()


@pytest.mark.parametrize("influence", [0, 1])
def test_the_log_holds_what_it_takes_to_find_the_influence(uncertain, influence):
    """With each purchase replaced by its true chance, a small log does the work of a huge one."""
    world = Simulator(uncertain, influence, miscalibration=1)
    trial = world.trial(Experiment(uncertain, ARMS, k=5))
    truth = pl.concat(world.truth(each.solved).with_columns(arm=pl.lit(each.arm)) for each in trial.showings)
    rows = pl.concat(trial.run(seed).log for seed in range(20)).drop_nulls("display_effect")
    rows = rows.join(truth, on=["user_id", "item_id", "arm"]).with_columns(pl.col("slot").log())
    known = rows["chance"] * (1 + influence * rows["usual_display_effect"])
    columns = (
        rows["shown_chance"],
        known,
        *rows.select("display_effect", "usual_display_effect", "slot", "usual_log_slot"),
    )
    users = rows["slate_id"].rank("dense").cast(pl.Int64) - 1
    measured = estimate_influence(Contrasts(*(column.to_numpy() for column in (users, *columns))))
    assert measured.value == pytest.approx(influence, abs=0.35)


def test_the_loop_on_the_command_line(uncertain, tmp_path):
    def run(*arguments):
        command = [Path(sys.executable).with_name("purerec"), *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    uncertain.save(tmp_path / "model")
    assert run("recommend", "model", "--arms", ARMS, "--at", "2025-01-01", "--out", "log.csv").returncode == 0
    log = pl.read_csv(tmp_path / "log.csv")
    write_table(log.filter(slot=1).select("user_id", "item_id", "time", price=2.0), tmp_path / "sales.csv")
    compared = run("compare", "log.csv", "--outcomes", "sales.csv", "--json", "--update", "model")
    result = json.loads(compared.stdout)
    assert ([arm["lift"] and arm["lift"]["value"] for arm in result["arms"]], result["split_ok"]) == (
        [2, 2, 2, None],
        True,
    )
    assert (compared.returncode, "was not stored" in compared.stderr) == (2, True)
    estimated = json.loads(run("estimate", "log.csv", "--target", "model", "--outcomes", "sales.csv", "--json").stdout)
    assert [estimated[name]["value"] for name in ("ips", "snips", "dr")] == pytest.approx([0.1] * 3, abs=0.03)
