"""What a replay found, as figures and in words."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from purerec.data import Kind
from purerec.evaluation.formatting import jsonable, paragraph
from purerec.evaluation.replay.diagnostics import Calibration, ExposureShares
from purerec.evaluation.replay.tables import DEFAULT, TOP_K, PlacementTable, ScoreTable, rates_text
from purerec.metrics import Score
from purerec.recommender import Model, Plan
from purerec.response import RepeatFilter
from purerec.response.placements import ContextName

_MIN_COLD_USERS, _FEW_HITS = 5, 100
_EMPTY_TABLE = ScoreTable(0, 0, {}, {}, 0, "", None)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Made by `purerec.evaluate`. Print it, call `to_dict`, or give it to `purerec.write_report`."""

    model: Model = field(compare=False)  # fitted on the events before the split
    plan: Plan = field(compare=False)  # the default policy of home, or else of the first placement
    split_at: datetime | None  # None for a random split
    last_time: datetime | None
    train_events: int
    test_events: int
    money: str | None  # "revenue" or "margin"; None without prices
    placements: dict[ContextName, PlacementTable]
    remarks: list[str]  # notes on the options that were given
    # The rest are of home, and empty where it was not asked for.
    warm: ScoreTable = _EMPTY_TABLE
    cold: ScoreTable = _EMPTY_TABLE
    sweeps: dict[str, dict[float, Score]] = field(default_factory=dict)  # over `main`, against each one's first
    added: dict[str, float] = field(default_factory=dict)  # by the default and by top-k, if a lift is maximised
    exposure: ExposureShares | None = None  # over `main`
    calibration: Calibration | None = None
    tuning: dict[str, dict[str, float]] = field(default_factory=dict)  # the settings chosen for each baseline

    NOT_INCREMENTAL = (
        "Replay counts what users did without seeing these slates. It shows how well a policy anticipates them, "
        "not what it adds: only an experiment with a holdout (purerec compare) shows what is incremental, or any "
        "display effect."
    )

    @property
    def main(self) -> ScoreTable:
        """The users with a history, unless only cold ones came."""
        return self.cold if self.cold.users and not self.warm.users else self.warm

    @property
    def tables(self) -> list[ScoreTable]:
        """`main`, and the cold users too where there are enough for a table to say anything."""
        others = [self.cold] if self.main is self.warm and self.cold.users >= _MIN_COLD_USERS else []
        return [self.main, *others] if self.main.users else []

    @property
    def has_home(self) -> bool:
        return not self.plan.placement.context_items

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. docs/evaluation.md lists the keys."""
        found = {
            "train_events": self.train_events,
            "test_events": self.test_events,
            "split_at": self.split_at and self.split_at.isoformat().replace("+00:00", "Z"),
            "objective": self.model.objective,
            "repeats": self.model.repeats,
            **{name: getattr(self.plan.settings, name) for name in ("k", "explore", "influence")},
            "lift": ("assumed" if self.plan.assumes_lift else "measured") if self.plan.adds_value else None,
            "added": self.added,
            **self.warm.fields(),
            "cold": self.cold.fields(),
            "calibration": self.calibration,
            "sweeps": {
                setting: [
                    {setting: at, **self.main.score_fields(score, "versus_first")} for at, score in scores.items()
                ]
                for setting, scores in self.sweeps.items()
            },
            "exposure": self.exposure,
            "tuning": self.tuning,
            "placements": {name: scores.fields() for name, scores in self.placements.items()},
            "notes": self.notes,
        }
        return jsonable(found)

    def summary(self, policies: Collection[str] | None = None) -> str:
        """What `print` shows. `policies` chooses the rows of home's tables."""
        parts = [paragraph(self.describe_setup())]
        parts += [paragraph(self.describe_verdict())] if self.tables else []
        parts += [paragraph(self.describe_addition())] if self.tables and self.added else []
        parts += [f"{paragraph(self.describe_users(table))}\n{table.text(policies)}" for table in self.tables]
        parts += [paragraph(f"Calibration. {self.describe_calibration()}")] if self.has_home else []
        for name, scores in self.placements.items():
            lead = paragraph(f"Placement {name}. {scores.describe_cases()}")
            parts.append(f"{lead}\n{scores.text()}\n{paragraph(scores.describe_calibration())}")
        return "\n\n".join([*parts, *map(paragraph, self.notes)])

    __repr__ = summary

    def describe_setup(self) -> str:
        train, test, settings = f"{self.train_events:,}", f"{self.test_events:,}", self.plan.settings
        if self.split_at and self.last_time:
            at, last = (f"{time:%Y-%m-%d %T}".removesuffix(" 00:00:00") for time in (self.split_at, self.last_time))
            split = f"Fitted on the {train} events before {at}, and scored on the {test} from then to {last} (UTC)."
        else:
            split = f"Fitted on {train} events, and scored on {test} others chosen at random."
        if not self.has_home:
            return f"{split} Slates of {settings.k} for {self.model.objective}."
        repeats = "allowed" if self.model.repeats else "excluded"
        return f"{split} Slates of {settings.k} for {self.model.objective}, with repeats {repeats}."

    def describe_verdict(self) -> str:
        """Our best prediction against the best baseline, for the users of `main`."""
        table = self.main
        assert table.baseline_versus_top_k
        gap = table.baseline_versus_top_k.differences[table.headline]
        verdict = "is ahead of" if gap.high < 0 else "is behind" if gap.low > 0 else "cannot be told apart from"
        users = "cold users" if table is self.cold else "users with a history"
        measure = table.measures[table.headline]
        return (
            f"Prediction. In {measure} from {users}, purerec {verdict} the best baseline, which is "
            f"{table.best_baseline}. That is by its best prediction, the policy {TOP_K}."
        )

    def describe_addition(self) -> str:
        """Why the default matches less than the best prediction does. It needs `added`."""
        table, (added, by_top_k) = self.main, (self.added[name] for name in (DEFAULT, TOP_K))
        matched, best = (table.policies[name].means[table.headline].value for name in (DEFAULT, TOP_K))
        gap = f"{1 - matched / best:.0%} less" if 0 <= matched < best else "no less"
        lift = "the measured lift"
        if self.plan.assumes_lift:
            lift = "an assumed lift, which no experiment has measured yet"
        ratio = f" By that lift it adds {added / by_top_k:.2f} times what {TOP_K} does." if by_top_k > 0 else ""
        return (
            f"Addition. The default matches {gap} than {TOP_K}. A replay counts only what users did without our "
            "slates, and the default gives fewer slots to that, because it ranks by what showing an item adds. "
            f"It goes by {lift}.{ratio} That is after giving up {self.plan.settings.explore:.0%} for variety. To rank "
            "by prediction alone, give recommend or serve --no-lift."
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
            trials = f"Of the default policy's slots for {rate.users:,} users with a history, returning or not"
            outcome += f" within {str(self.model.horizon).removesuffix(', 0:00:00')}" if self.model.horizon else ""
        predicted, observed = rates_text(rate)
        return f"{trials}, the model expected {predicted} to get a {outcome}, and {observed} did."

    def describe_measures(self) -> str:
        counted = f"A hit is an item on a user's slate for which they have a held-out {self._event}, counted once."
        if not self.has_home:
            counted = "Recall is the share of a case's possible hits that its slate holds."
        if self.money:
            which = "each hit that was bought" if "purchase" in self._event else "each hit, as the log has no purchases"
            if self.placements:
                which = f"{which} (outside home, each hit)" if self.has_home else "each hit"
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
        model, found = self.model, self._home_warnings() if self.has_home else []
        for name, scores in self.placements.items():
            if scores.cases * max(score.means["hits"].value for score in scores.policies.values()) < _FEW_HITS:
                found.append(f"In {name}, no policy has {_FEW_HITS} hits in all. Read the intervals, not the order.")
        if self.split_at is None:
            found.append(
                "The log has no usable times, so the split is random. Predicting the future is harder than this."
            )
        if model.per_impression:
            found.append(
                "This log records what another policy showed, and an item that it did not show cannot be a hit. "
                "Where the log has propensities, purerec estimate corrects for that."
            )
        return found + self.remarks

    def _home_warnings(self) -> list[str]:
        model, main, found = self.model, self.main, []
        if not main.users:
            found.append(f"No held-out event is a {self._event}, so nobody can be scored. Split earlier.")
        elif main.users * max(score.means["hits"].value for score in main.policies.values()) < _FEW_HITS:
            found.append(f"No policy has as many as {_FEW_HITS} hits in all. Read the intervals, not the order.")
        if self.cold.users and all(table is not self.cold for table in self.tables):
            found.append(f"Cold users, who have no history, are left out: too few came to compare ({self.cold.users}).")
        period = self.last_time and model.end and self.last_time - model.end
        if not model.per_impression and period and model.horizon and period < 0.9 * model.horizon:
            found.append("The held-out period is shorter than the model's horizon, so the observed rates fall short.")
        if model.repeat_filter == RepeatFilter.SEEN:
            found.append("With repeats excluded, buy-again has only its top-up, so it and the blend equal popularity.")
        return found

    @property
    def _event(self) -> str:
        purchases = self.model.snapshot.histories.kind == Kind.PURCHASE
        if self.model.funnel or purchases.all():
            return "purchase"
        return "click, view or purchase" if purchases.any() else "click or view"
