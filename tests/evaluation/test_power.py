import json

import numpy as np
import polars as pl
import pytest
from scipy import stats
from typer.testing import CliRunner

import purerec
from purerec.cli.app import app

WEEK = 7 * 86_400


def orders(users, each, sizes=1.0):
    """Each user buys as a Poisson process, `each` times in 8 weeks on average."""
    random = np.random.default_rng(0)
    user = random.integers(0, users, int(users * each))
    time = 1_700_000_000 + random.integers(0, 8 * WEEK, len(user))
    return pl.DataFrame({"user": user, "item": "p", "time": time, "price": np.broadcast_to(sizes, users)[user]})


def textbook(variance, mean, lift, holdout):
    return (stats.norm.ppf(0.975) + stats.norm.ppf(0.8)) ** 2 * variance / (lift * mean) ** 2 / holdout / (1 - holdout)


def test_users_who_are_alike_need_the_textbook_number():
    result = purerec.power(orders(3000, 16), lift=0.1, holdout=0.2)
    assert [duration.weeks for duration in result.durations] == [1, 2, 4]
    for duration in result.durations:
        count = 2 * duration.weeks
        assert duration.users_needed == pytest.approx(textbook(count, count, 0.1, 0.2), rel=0.07)
        assert textbook(count, count, duration.smallest_lift, 0.2) == pytest.approx(duration.users, rel=0.07)
    assert (result.weeks_needed, result.population) == (1, "known")


def test_what_earlier_spending_foretells_needs_no_users():
    sizes = np.random.default_rng(1).uniform(1, 20, 3000)
    found = purerec.power(orders(3000, 32, sizes), lift=0.01).durations[1]
    noise = 8 * np.mean(sizes**2)
    assert textbook(noise, 8 * sizes.mean(), 0.01, 0.1) < found.users_needed
    assert found.users_needed < 0.55 * textbook(noise + 64 * sizes.var(), 8 * sizes.mean(), 0.01, 0.1)


def test_a_shop_whose_visitors_never_return_counts_those_who_come():
    log = orders(8000, 1, np.random.default_rng(1).exponential(size=8000)).with_columns(user=pl.int_range(pl.len()))
    result = purerec.power(log)
    assert (result.population, result.weeks_needed) == ("active", None)
    assert result.durations[0].users == pytest.approx(1000, rel=0.1)
    assert result.durations[0].users_needed == pytest.approx(textbook(1, 1, 0.05, 0.1), rel=0.15)
    assert "with a holdout of 50%" in result.conclusion


def test_the_command_takes_percentages_and_refuses_what_could_be_either(tmp_path):
    orders(200, 8).write_csv(tmp_path / "orders.csv")

    def run(*options):
        return CliRunner().invoke(app, ["power", str(tmp_path / "orders.csv"), *options], catch_exceptions=False).stdout

    found = json.loads(run("--lift", "2,5%", "--holdout", "0.5", "--json"))
    assert (found["lift"], found["holdout"]) == (0.025, 0.5)
    assert "a lift of 5% in revenue with a holdout of 10%" in run()
    for options in (("--lift", "5"), ("--lift", "some"), ("--holdout", "100%"), ("--lift", "0")):
        with pytest.raises(purerec.InputError, match="share"):
            run(*options)


def test_a_log_that_cannot_say_is_refused():
    for log, cause in ((orders(200, 8).drop("time"), "no times"), (orders(3, 8), "too small")):
        with pytest.raises(purerec.InputError, match=cause):
            purerec.power(log)
