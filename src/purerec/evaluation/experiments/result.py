"""The result of comparing an experiment's arms."""

import math
from dataclasses import dataclass
from typing import Any

from purerec.evaluation.formatting import aligned, interval_text, jsonable
from purerec.evaluation.outcomes import Metric
from purerec.metrics import Interval
from purerec.recommender import Model
from purerec.runtime.errors import InputError

_SPLIT_ALARM = 0.001
# A wider interval can hold both 0 and 1, so the estimate could be a worse guide than the validation period.
_WIDEST_USEFUL = 1.0
ADVISED_WIDTH = 0.6


@dataclass(frozen=True)
class ArmResult:
    """`mean` is per assigned user, and `share` is as planned. Lifts are over the control arm, which has none."""

    name: str
    users: int
    share: float | None
    mean: Interval
    lift: Interval | None
    relative_lift: Interval | None


@dataclass(frozen=True)
class Comparison:
    """Made by `purerec.compare`. Print it, or call `to_dict`.

    split_p_value: the chance of a split this far from the planned shares, or None where the log does not give them.
    influence: None unless two arms differ in influence alone. It is not clipped to [0, 1].
    """

    experiment: str | None
    metric: Metric
    control: str
    arms: tuple[ArmResult, ...]
    split_p_value: float | None
    influence: Interval | None
    notes: tuple[str, ...]

    @property
    def split_ok(self) -> bool | None:
        return None if self.split_p_value is None else self.split_p_value >= _SPLIT_ALARM

    @property
    def warnings(self) -> list[str]:
        """Reasons not to act on the result."""
        warnings = []
        if self.split_ok is False:
            warnings.append("The traffic split is off: assignments were lost or filtered, so no result can be trusted.")
        if self.influence and (width := self.influence.high - self.influence.low) > _WIDEST_USEFUL:
            warnings.append(
                f"Measuring the influence well takes about {math.ceil((width / ADVISED_WIDTH) ** 2):,} times the users."
                if math.isfinite(width)
                else "The influence is unknown: too few users responded, or the model has no display effect."
            )
        return warnings

    def update(self, model: Model) -> Model:
        """`model`, with `influence="auto"` meaning this estimate. One that cannot be trusted is refused."""
        if self.influence is None:
            raise InputError("The experiment does not measure influence. It needs two arms that differ in that alone.")
        if self.warnings:
            raise InputError(f"The influence was not stored. {' '.join(self.warnings)}")
        return model.with_measured_influence(self.influence.value, self.influence.low, self.influence.high)

    def to_dict(self) -> dict[str, Any]:
        return jsonable(vars(self) | {"split_ok": self.split_ok, "notes": [*self.warnings, *self.notes]})

    def __str__(self) -> str:
        header = ("arm", f"lift over {self.control}", "relative lift", "mean", "users")
        rows = [
            (
                arm.name,
                interval_text(arm.lift, "+.4g") if arm.lift else "",
                interval_text(arm.relative_lift, "+.1%") if arm.relative_lift else "",
                f"{arm.mean.value:.4g}",
                f"{arm.users:,}",
            )
            for arm in self.arms
        ]
        split = {None: "not checked, as the log gives no shares", True: "as planned", False: "NOT as planned"}
        chance = "" if self.split_p_value is None else f" (p = {self.split_p_value:.2g})"
        influence = interval_text(self.influence, ".2f") if self.influence else "no two arms differ in it alone"
        facts = [("traffic split", split[self.split_ok] + chance), ("influence", influence)]
        title = f"{'Events' if self.metric == 'clicks' else self.metric.capitalize()} per assigned user (95% intervals)"
        return "\n\n".join([title, aligned([header, *rows]), aligned(facts), *self.warnings, *self.notes])
