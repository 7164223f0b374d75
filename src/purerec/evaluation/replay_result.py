"""What a replay found, for programs. `replay_text` words it for people."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from purerec.evaluation import replay_text
from purerec.evaluation.replay_calibration import Calibration
from purerec.evaluation.replay_exposure import ExposureShares
from purerec.metrics import Interval, Score
from purerec.recommender import Model, Plan

_LEAST_COLD_USERS = 5


@dataclass(frozen=True)
class Standings:
    """Every policy's score on one set of users, with the default policy as the reference."""

    users: int
    population: int  # of which `users` are a sample, if they are fewer
    policies: dict[str, Score]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Made by `purerec.evaluate`. Print it, call `to_dict`, or give it to `purerec.write_report`."""

    plan: Plan = field(compare=False)  # the default policy
    split_at: datetime | None  # None for a random split
    last_time: datetime | None
    train_events: int
    test_events: int
    money: str | None  # "revenue" or "margin"; None without prices
    warm: Standings
    cold: Standings
    # The next two are over `main`. Each sweep's first score is the reference of the others.
    sweeps: dict[str, dict[float, Score]]
    exposure: ExposureShares
    calibration: Calibration | None
    tuning: dict[str, dict[str, float]]  # the settings chosen for each baseline

    @property
    def model(self) -> Model:
        """Fitted on the events before the split."""
        return self.plan.model

    @property
    def main(self) -> Standings:
        """The users with a history, unless only cold ones came."""
        return self.cold if self.cold.users and not self.warm.users else self.warm

    @property
    def tabled(self) -> list[Standings]:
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

    def coverage(self, score: Score) -> float:
        """The expected share of eligible items that are on at least one slate."""
        return score.distinct_items / max(int(self.plan.scope.eligible.sum()), 1)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. docs/evaluation.md lists the keys."""
        settings = self.plan.settings
        return {
            "train_events": self.train_events,
            "test_events": self.test_events,
            "split_at": self.split_at and self.split_at.isoformat().replace("+00:00", "Z"),
            "objective": self.model.objective,
            "repeats": self.model.responder.signal.repeats,
            "k": settings.k,
            "explore": settings.explore,
            "influence": settings.influence,
            **self._standings(self.warm),
            "cold": self._standings(self.cold),
            "calibration": self.calibration and self.calibration.to_dict(),
            "sweeps": {
                setting: [{setting: value, **self._score(score, "versus_first")} for value, score in scores.items()]
                for setting, scores in self.sweeps.items()
            },
            "exposure": asdict(self.exposure),
            "tuning": self.tuning,
            "notes": replay_text.notes(self),
        }

    def summary(self, policies: Collection[str] | None = None) -> str:
        """What `print` shows, with rows for only those `policies` if they are given."""
        return replay_text.summary(self, policies)

    def __repr__(self) -> str:
        return self.summary()

    def _standings(self, standings: Standings) -> dict[str, Any]:
        policies = {name: self._score(score, "versus_default") for name, score in standings.policies.items()}
        return {"users": standings.users, "population": standings.population, "policies": policies}

    def _score(self, score: Score, versus: str) -> dict[str, Any]:
        def keyed(intervals: dict[str, Interval]) -> dict[str, Any]:
            return {name.lower().replace(" ", "_"): intervals[key].to_dict() for key, name in self.measures.items()}

        return {
            **keyed(score.means),
            "coverage": self.coverage(score),
            "reach": score.reach,
            "new_share": score.new_share.to_dict(),
            versus: {"difference": keyed(score.differences), "lift": keyed(score.lifts)},
        }
