"""The installed command, as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal


def run(*arguments, status=0):
    command = [Path(sys.executable).with_name("purerec"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_from_files_to_the_slates_that_python_gives(shop, model, tmp_path):
    for name, table in shop._asdict().items():
        table.write_csv(tmp_path / f"{name}.csv")
    tables = "--items", tmp_path / "items.csv", "--users", tmp_path / "users.csv"
    fitted = run("fit", tmp_path / "events.csv", *tables, "--out", tmp_path / "model")
    assert "12,000 kept" in fitted.stderr
    assert "revenue" in fitted.stdout
    named = [
        (name, item) for name in ("home", "similar") for item in model.plan(placement=name).most_shown(5)["item_id"]
    ]
    assert re.findall(r"(\w+) +(p\d{3})", fitted.stdout) == named
    drawn = run("recommend", tmp_path / "model", "--out", tmp_path / "slates.parquet", "--k", 3, "--influence", 0.5)
    seed = int(re.search(r"--seed (\d+)", drawn.stderr)[1])
    assert drawn.stdout == ""
    assert_frame_equal(pl.read_parquet(tmp_path / "slates.parquet"), model.recommend(k=3, influence=0.5, seed=seed))


def test_chosen_users_are_printed(model, model_path, tmp_path):
    (tmp_path / "users.txt").write_text("u004\nu005\n")
    printed = run("recommend", model_path, "--user", "who", "--for-users", tmp_path / "users.txt", "--seed", 1).stdout
    assert re.findall(r"p\d{3}", printed) == model.recommend(["who", "u004", "u005"], seed=1)["item_id"].to_list()


def test_policy_and_rerank(model, model_path, tmp_path):
    run("policy", model_path, "--user", "u001", "--out", tmp_path / "policy.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "policy.parquet"), model.policy("u001"))
    more = "u002;p004;0,9\nu002;new;0,9\n"
    (tmp_path / "scores.csv").write_text(
        "User;Item;Probability\nu001;p001;0,5\nu001;p002;0,0001\nu002;p003;0,1\n" + more
    )
    (tmp_path / "out.txt").write_text("p004\n")
    done = run(
        "rerank", model_path, tmp_path / "scores.csv", "--k", 1, "--explore", 0, "--exclude", tmp_path / "out.txt"
    )
    assert re.findall(r"p\d{3}", done.stdout) == ["p001", "p003"]
    assert "lacks, such as 'new': 1 of 5" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recommend", "nowhere"], "no model at nowhere"),
        (["recommend", "MODEL", "--influence", "lots"], "--influence must be"),
        (["recommend", "MODEL", "--out", "slates.txt"], "extension"),
        (["fit", "nowhere.csv", "--out", Path(__file__).parent], "left as it is"),
    ],
)
def test_bad_input_exits_with_one_message(model_path, arguments, message):
    assert message in run(*(model_path if word == "MODEL" else word for word in arguments), status=2).stderr


def test_the_version_is_printed():
    assert re.fullmatch(r"purerec \d+\.\d+\.\d+\S*\n", run("--version").stdout)


def test_help_loads_nothing_heavy():
    check = "import sys, purerec.cli.app; print(*{'numpy', 'polars', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == ""
