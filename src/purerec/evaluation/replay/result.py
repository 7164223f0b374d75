"""What a replay found, as figures and in words."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from purerec.data import Kind
from purerec.evaluation.formatting import aligned, interval_text, jsonable, number_format, paragraph
from purerec.evaluation.replay.diagnostics import Calibration, ExposureShares
from purerec.metrics import Interval, Score
from purerec.recommender import PER_USER_KEYS, Model, Plan
from purerec.response import Bar

DEFAULT, TOP_K, PAPER, MOST_RELEVANT = "default", "top-k", "influence 1", "top-k by response"
_LEAST_COLD_USERS, _FEW_HITS = 5, 100


@dataclass(frozen=True)
class ScoreTable:
    """Every policy's score on one set of users, with the default policy as the reference."""

    users: int
    population: int  # of which `users` are a sample, if they are fewer
    policies: dict[str, Score]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Made by `purerec.evaluate`. Print it, call `to_dict`, or give it to `purerec.write_report`."""

    model: Model = field(compare=False)  # fitted on the events before the split
    plan: Plan = field(compare=False)  # the default policy
    split_at: datetime | None  # None for a random split
    last_time: datetime | None
    train_events: int
    test_events: int
    money: str | None  # "revenue" or "margin"; None without prices
    warm: ScoreTable
    cold: ScoreTable
    # The next two are over `main`. Each sweep's first score is the reference of the others.
    sweeps: dict[str, dict[float, Score]]
    exposure: ExposureShares
    calibration: Calibration | None
    tuning: dict[str, dict[str, float]]  # the settings chosen for each baseline
    remarks: list[str]  # on the files that were given

    NOT_INCREMENTAL = (
        "Replay counts what users did without our display. It shows how well a policy anticipates them, not what it "
        "adds: only an experiment with a holdout (purerec compare) shows what is incremental, or any display effect."
    )

    @property
    def main(self) -> ScoreTable:
        """The users with a history, unless only cold ones came."""
        return self.cold if self.cold.users and not self.warm.users else self.warm

    @property
    def tables(self) -> list[ScoreTable]:
        """`main`, and the cold users too where there are enough for a table to say anything."""
        others = [self.cold] if self.main is self.warm and self.cold.users >= _LEAST_COLD_USERS else []
        return [self.main, *others] if self.main.users else []

    @property
    def measures(self) -> dict[str, str]:
        """The keys of a `Score` that apply, with their names. The objective's comes first."""
        value = {"value": f"matched {self.money}"} if self.money else {}
        measures = {"hits": "hits", **value} if self.model.objective == "engagement" else {**value, "hits": "hits"}
        return measures | {"ndcg": "NDCG"}

    @property
    def headline(self) -> str:
        return next(iter(self.measures))

    @property
    def baselines(self) -> list[str]:
        """The policies that are not purerec's."""
        return [name for name in self.main.policies if name not in (DEFAULT, TOP_K, PAPER, MOST_RELEVANT)]

    def coverage(self, score: Score) -> float:
        """The expected share of eligible items that are on at least one slate."""
        return score.distinct_items / max(int(self.plan.scope.eligible.sum()), 1)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. docs/evaluation.md lists the keys."""

        def scored(score: Score, versus: str) -> dict[str, object]:
            shares = {"coverage": self.coverage(score), "reach": score.reach, "new_share": score.new_share}
            contrasts = {"difference": keyed(score.differences), "lift": keyed(score.lifts)}
            return {**keyed(score.means), **shares, versus: contrasts}

        def keyed(intervals: dict[str, Interval]) -> dict[str, Interval]:
            return {name.lower().replace(" ", "_"): intervals[key] for key, name in self.measures.items()}

        def tabled(table: ScoreTable) -> dict[str, object]:
            policies = {name: scored(score, "versus_default") for name, score in table.policies.items()}
            return vars(table) | {"policies": policies}

        found = {
            "train_events": self.train_events,
            "test_events": self.test_events,
            "split_at": self.split_at and self.split_at.isoformat().replace("+00:00", "Z"),
            "objective": self.model.objective,
            "repeats": self.model.repeats,
            **{name: getattr(self.plan.settings, name) for name in ("k", "explore", "influence")},
            **tabled(self.warm),
            "cold": tabled(self.cold),
            "calibration": self.calibration,
            "sweeps": {
                setting: [{setting: value, **scored(score, "versus_first")} for value, score in scores.items()]
                for setting, scores in self.sweeps.items()
            },
            "exposure": self.exposure,
            "tuning": self.tuning,
            "notes": self.notes,
        }
        return jsonable(found)

    def summary(self, policies: Collection[str] | None = None) -> str:
        """What `print` shows, with rows for only those `policies` if they are given."""
        tables = [f"{paragraph(self.describe_users(table))}\n{self._table(table, policies)}" for table in self.tables]
        closing = [f"Calibration. {self.describe_calibration()}", *self.notes]
        return "\n\n".join([paragraph(self.describe_setup()), *tables, *map(paragraph, closing)])

    __repr__ = summary

    def _table(self, table: ScoreTable, policies: Collection[str] | None) -> str:
        (headline, title), *others = self.measures.items()
        rows = [["policy", title, "against default", *(name for _, name in others), "coverage", "new items"]]
        for name in policies or table.policies:
            score = table.policies[name]
            lift = "" if name == DEFAULT else interval_text(score.lifts[headline], "+.1%")
            cells = [interval_text(score.means[headline], self.number_format(headline)), lift]
            cells += [format(score.means[key].value, self.number_format(key)) for key, _ in others]
            rows.append([name, *cells, f"{self.coverage(score):.1%}", f"{score.new_share.value:.0%}"])
        return aligned(rows)

    def number_format(self, measure: str) -> str:
        """One that suits each table's best policy."""
        bests = [max(abs(score.means[measure].value) for score in table.policies.values()) for table in self.tables]
        return number_format(min((best for best in bests if best > 0), default=1.0))

    def describe_setup(self) -> str:
        train, test, settings = f"{self.train_events:,}", f"{self.test_events:,}", self.plan.settings
        if self.split_at and self.last_time:
            at, last = (f"{time:%Y-%m-%d %T}".removesuffix(" 00:00:00") for time in (self.split_at, self.last_time))
            split = f"Fitted on the {train} events before {at}, and scored on the {test} from then to {last} (UTC)."
        else:
            split = f"Fitted on {train} events, and scored on {test} others chosen at random."
        repeats = "allowed" if self.model.repeats else "excluded"
        return (
            f"{split} Slates of {settings.k} for {self.model.objective}, with repeats {repeats}. "
            f"The default policy has explore {settings.explore:g} and influence {settings.influence:g}."
        )

    def describe_users(self, table: ScoreTable) -> str:
        kind = "cold users (those with no history)" if table is self.cold else "users with a history"
        sample = f"a random {table.users:,} of " if table.users < table.population else ""
        return f"Means and 95% intervals over {kind} who have a held-out {self._event}: {sample}{table.population:,}."

    def describe_calibration(self) -> str:
        if (rate := self.calibration) is None:
            return "The held-out events hold nothing to check the predicted response against."
        outcome = self._event
        if self.model.per_impression:
            trials = f"Of {rate.trials:,.0f} held-out impressions of items known before the split"
        else:
            trials = f"Of the default policy's slots for {rate.users:,} users with a history, back or not"
            outcome += f" within {str(self.model.horizon).removesuffix(', 0:00:00')}" if self.model.horizon else ""
        spec = f".{max(1, -1 - math.floor(math.log10(max(rate.predicted, 1e-8))))}%"
        observed = interval_text(rate.observed, spec)
        return f"{trials}, the model expected {rate.predicted:{spec}} to get a {outcome}, and {observed} did."

    def describe_measures(self) -> str:
        counted = f"A hit is an item on a user's slate for which they have a held-out {self._event}, counted once."
        if self.money:
            which = "each hit that was bought" if "purchase" in self._event else "each hit, as the log has no purchases"
            counted += (
                f" Matched {self.money} adds up, for {which}, the {self.money} of one typical purchase of that item "
                "as known before the split. It is not what the user spent."
            )
        return counted

    @property
    def notes(self) -> list[str]:
        return [self.describe_measures(), self.NOT_INCREMENTAL, *self.warnings]

    @property
    def warnings(self) -> list[str]:
        """What a reader must know about this log in particular."""
        model, rules, main, found = self.model, self.plan.rules, self.main, []
        if not main.users:
            found.append(f"No held-out event is a {self._event}, so nobody can be scored. Split earlier.")
        elif main.users * max(score.means["hits"].value for score in main.policies.values()) < _FEW_HITS:
            found.append(f"No policy has as many as {_FEW_HITS} hits in all. Read the intervals, not the order.")
        if self.cold.users and all(table is not self.cold for table in self.tables):
            found.append(f"Cold users, who have no history, are left out: too few came to compare ({self.cold.users}).")
        if self.split_at is None:
            found.append(
                "The log has no usable times, so the split is random. Predicting the future is harder than this."
            )
        if model.per_impression:
            found.append(
                "This log records what another policy showed, and an item that it did not show cannot be a hit. "
                "Where the log has propensities, purerec estimate corrects for that."
            )
        elif model.end and model.horizon and self.last_time and self.last_time - model.end < 0.9 * model.horizon:
            found.append("The held-out period is shorter than the model's horizon, so the observed rates fall short.")
        if model.bar == Bar.SEEN:
            found.append("With repeats excluded, buy-again has only its top-up, so it and the blend equal popularity.")
        if unbound := [key for key in (*PER_USER_KEYS, "exposure") if getattr(rules, key)]:
            found.append(f"The baselines show only eligible items, but are not bound by {' or '.join(unbound)}.")
        return found + self.remarks

    @property
    def _event(self) -> str:
        purchases = self.model.snapshot.histories.kind == Kind.PURCHASE
        if self.model.funnel or purchases.all():
            return "purchase"
        return "click, view or purchase" if purchases.any() else "click or view"
