"""Business rules on Complete Journey: the share that they reach, the revenue that they keep, and the time they take.

Times are CPU time on one thread, the least of some interleaved runs. Making the plan, done once, is timed apart.
"""

import argparse
import time
from typing import Any

import polars as pl
from journey import TOP_K, Journey

import purerec
from purerec.data.journey import CREDIT

STORE_RULES: dict[str, Any] = {
    "max_per_category": 2,
    "exclude_categories": ["CIGARETTES"],
    "exposure": [{"where": {"brand": "Private"}, "min_share": 0.45}],
}
RULES = {
    "no rules": {},
    "2 a category, no cigarettes, 45% private label": STORE_RULES,
    "and min_new_items = 2": STORE_RULES | {"min_new_items": 2},
    "and relevance_floor = 0.9": STORE_RULES | {"min_new_items": 2, "relevance_floor": 0.9},
}
TIMED_USERS = 1024


def seconds_per_user(plans: list[purerec.Plan], runs: int) -> list[float]:
    users = plans[0].model.users["user_id"].sample(TIMED_USERS, seed=0)

    def seconds(plan: purerec.Plan) -> float:
        started = time.process_time()
        plan.recommend(users, seed=0, threads=1)
        return (time.process_time() - started) / len(users)

    return [min(times) for times in zip(*([seconds(plan) for plan in plans] for _ in range(runs)), strict=True)]


def report(journey: Journey, model: purerec.Model, settings: dict[str, Any], runs: int) -> None:
    plans = []
    for name, rules in RULES.items():
        started = time.process_time()
        plans.append(model.plan(rules=rules, **settings))
        planning = time.process_time() - started
        slates = plans[-1].recommend(seed=0)
        journey.report(name, slates)
        shown = slates.join(journey.items, on="item_id")
        crowding = shown.drop_nulls("category").group_by("user_id", "category").len()["len"].max()
        new = slates.join(journey.events, on=["user_id", "item_id"], how="anti")
        private = shown.select((pl.col("brand") == "Private").mean()).item()
        print(
            f"  private label {private:.2%}, new {len(new) / len(slates):.1%}, at most {crowding!s} a category, "
            f"planned in {planning:.1f} s"
        )
    times = seconds_per_user(plans, runs)
    for name, own, before in zip(RULES, times, [times[0], *times], strict=False):
        print(f"{name:<48} {own * 1e6:6.0f} us a user, {own / before:.2f} times the line above", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the model that journey.py --save wrote; by default one is fitted")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print(CREDIT)
    journey = Journey()
    model = purerec.load(arguments.model) if arguments.model else journey.fit()
    model.recommend(model.users["user_id"][0], seed=0, rules=STORE_RULES)  # compiles the kernels
    for title, settings in (f"Default settings (influence {model.influence:g})", {}), ("Plain top-k", TOP_K):
        print(f"\n{title}")
        report(journey, model, settings, arguments.runs)


if __name__ == "__main__":
    main()
