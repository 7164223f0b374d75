"""Every policy's score on one set of held-out cases."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from purerec.evaluation.formatting import aligned, interval_text, number_format
from purerec.evaluation.replay.diagnostics import Calibration
from purerec.metrics import Interval, Score

DEFAULT, TOP_K, PAPER, MOST_RELEVANT = "default", "top-k", "influence 1", "top-k by response"


@dataclass(frozen=True)
class ScoreTable:
    """The default policy is the reference of each score."""

    users: int
    population: int  # of which `users` are a sample, if they are fewer
    policies: dict[str, Score]
    measures: dict[str, str]  # the keys of a `Score` that apply, with their names. The objective's comes first.
    eligible: int  # items
    best_baseline: str
    baseline_versus_top_k: Score | None  # that one, with our best prediction as its reference

    unit = "user"

    @property
    def headline(self) -> str:
        return next(iter(self.measures))

    @property
    def baselines(self) -> list[str]:
        """The policies that are not purerec's."""
        return [name for name in self.policies if name not in (DEFAULT, TOP_K, PAPER, MOST_RELEVANT)]

    def coverage(self, score: Score) -> float:
        """The expected share of eligible items that are on at least one slate."""
        return score.distinct_items / max(self.eligible, 1)

    def number_format(self, measure: str) -> str:
        """Return a number format that suits the best policy's mean."""
        best = max(abs(score.means[measure].value) for score in self.policies.values())
        return number_format(best if best > 0 else 1.0)

    def fields(self) -> dict[str, object]:
        """Return the table's figures, for JSON."""
        policies = {name: self.score_fields(score, "versus_default") for name, score in self.policies.items()}
        gap = self.baseline_versus_top_k and self.score_fields(self.baseline_versus_top_k, "versus_top_k")
        best = gap and {"name": self.best_baseline, "versus_top_k": gap["versus_top_k"]}
        return {"users": self.users, "population": self.population, "policies": policies, "best_baseline": best}

    def score_fields(self, score: Score, versus: str) -> dict[str, object]:
        def keyed(intervals: dict[str, Interval]) -> dict[str, Interval]:
            return {name.lower().replace(" ", "_"): intervals[key] for key, name in self.measures.items()}

        shares = {"coverage": self.coverage(score), "reach": score.reach, "new_share": score.new_share}
        contrasts = {"difference": keyed(score.differences), "lift": keyed(score.lifts)}
        return {**keyed(score.means), **shares, versus: contrasts}

    def text(self, policies: Collection[str] | None = None) -> str:
        (headline, title), *others = self.measures.items()
        rows = [["policy", title, "against default", *(name for _, name in others), "coverage", "new items"]]
        for name, score in self.policies.items():
            lift = "" if name == DEFAULT else interval_text(score.lifts[headline], "+.1%")
            cells = [interval_text(score.means[headline], self.number_format(headline)), lift]
            cells += [format(score.means[key].value, self.number_format(key)) for key, _ in others]
            if policies is None or name in policies:
                rows.append([name, *cells, f"{self.coverage(score):.1%}", f"{score.new_share.value:.0%}"])
        return aligned(rows)


@dataclass(frozen=True)
class PlacementTable(ScoreTable):
    """Means are over `cases`, each a context and what followed it, and intervals over their `users`."""

    cases: int
    description: str  # of a case
    meaning: str  # of `response`
    influence: float  # the default policy's
    calibration: Calibration | None
    tuning: dict[str, dict[str, float]]

    unit = "case"

    def fields(self) -> dict[str, object]:
        own = {name: getattr(self, name) for name in ("cases", "meaning", "influence", "calibration", "tuning")}
        return {name: value for name, value in super().fields().items() if name != "population"} | own

    def describe_cases(self) -> str:
        return f"{self.description} Means over {self.cases:,} cases, with 95% intervals over {self.users:,} users."

    def describe_calibration(self) -> str:
        if self.calibration is None:
            return "The default policy has no slates to check the predicted response on."
        predicted, observed = rates_text(self.calibration)
        return (
            f"Here response is {self.meaning}. Of the default policy's slots, the model expected {predicted} to be "
            f"hits, and {observed} were."
        )


def rates_text(rate: Calibration) -> tuple[str, str]:
    """The predicted and the observed rate, with the digits that a small one needs."""
    spec = f".{max(1, -math.floor(math.log10(max(rate.predicted, 1e-8))))}%"
    return format(rate.predicted, spec), interval_text(rate.observed, spec)
