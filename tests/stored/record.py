"""Store a model and logs in the current format, with what they give: `python -m tests.stored.record`."""

import json
from pathlib import Path

import purerec
from purerec.recommender.storage import FORMAT_VERSION
from tests.serve.running import Server
from tests.shop import make_shop

STORED = Path(__file__).parent
ARMS = STORED.parents[1] / "docs" / "arms.toml"
USERS = [f"u{user:03}" for user in range(20)]


def results(folder):
    """Numbers that depend on every part of the stored files, and on no random draw."""
    model = purerec.load(folder / "model")
    numbers = {}
    for user, history in (("u001", None), ("u002", ["p003"]), ("stranger", None)):
        policy = model.policy(user, history=history, influence=1).top_k(5, by="utility")
        for row in policy.iter_rows(named=True):
            for column in ("response", "value", "utility"):
                numbers[f"{user} {row['item_id']} {column}"] = row[column]
    served = purerec.estimate(folder / "log", model, metric="value")
    numbers["logged value"] = served.logged.value
    for arm in purerec.compare(folder / "log.parquet", folder / "outcomes.parquet").arms:
        numbers |= {f"{arm.name} users": arm.users, f"{arm.name} mean": arm.mean.value}
    return numbers


def record(folder):
    folder.mkdir()
    model = purerec.fit(*make_shop())
    model.save(folder / "model")
    with Server(folder / "model", folder / "log", "--arms", ARMS) as server:
        for user in USERS:
            slate = server.slate(user)
            for row in slate["items"][:1]:
                bought = {"slate_id": slate["slate_id"], "item_id": row["item_id"], "value": row["value"]}
                server.post("feedback", **bought, event="purchase").raise_for_status()
    log, outcomes = purerec.Simulator(model).trial(purerec.Experiment(model, ARMS)).run(0)
    log.write_parquet(folder / "log.parquet")
    outcomes.write_parquet(folder / "outcomes.parquet")
    (folder / "results.json").write_text(json.dumps(results(folder), indent=1) + "\n")


if __name__ == "__main__":
    record(STORED / f"v{FORMAT_VERSION}")
