"""The result of comparing an experiment's arms."""

import math
from dataclasses import dataclass
from typing import Any

from purerec.evaluation.experiments.blocks import BlockResult
from purerec.evaluation.experiments.within_slate import WithinSlate
from purerec.evaluation.formatting import aligned, interval_text, jsonable, number_format, paragraph
from purerec.evaluation.outcomes import METRIC_NAMES, Metric
from purerec.metrics import Interval

_MIN_SPLIT_P_VALUE = 0.001


@dataclass(frozen=True)
class ArmResult:
    """`mean` is per assigned user, and `share` is as planned. Lifts are over the control arm, which has none.

    count, total: the arm's purchases or other events since its users were assigned, and their plain sum.
    """

    name: str
    users: int
    share: float | None
    mean: Interval
    lift: Interval | None
    relative_lift: Interval | None
    count: int = 0
    total: float = 0.0


@dataclass(frozen=True)
class Comparison:
    """Made by `purerec.compare`. Print it, call `to_dict`, or give it to `purerec.write_report`.

    responses_only: only the responses to slates were compared, which says nothing of what the slates add.
    overall: all the other arms together, where there are several and the control is a holdout.
    on_slates: the same, counting only the items of each user's first slate, or of the one that a holdout user would
        have had. None where the log lacks those.
    within_slate: what the slates added, where the arms are the two halves of the within-slate experiment.
    blocks: what followed each block's slates, where the service's log has blocks and feedback.
    window_days: how long each user's events count. None without timed outcomes.
    variance_removed: the share of the variance between users that their earlier spending and the log's own
        predictions explained.
    split_p_value: the chance of a split this far from the planned shares, or None where the log does not give them.
    """

    BLOCKS_TITLE = "What followed each block, which is not what it added"

    experiment: str | None
    metric: Metric
    responses_only: bool
    control: str
    arms: tuple[ArmResult, ...]
    overall: ArmResult | None
    on_slates: ArmResult | None
    within_slate: WithinSlate | None
    window_days: float | None
    variance_removed: float
    split_p_value: float | None
    notes: tuple[str, ...]
    blocks: tuple[BlockResult, ...] = ()

    @property
    def split_ok(self) -> bool | None:
        return None if self.split_p_value is None else self.split_p_value >= _MIN_SPLIT_P_VALUE

    @property
    def warnings(self) -> list[str]:
        """Reasons not to act on the result."""
        off = "The traffic split is off: assignments were lost or filtered, so no result can be trusted."
        return [off] if self.split_ok is False else []

    @property
    def measure(self) -> str:
        if not self.responses_only:
            return METRIC_NAMES[self.metric]
        return "responses to slates" if self.metric == "clicks" else f"{METRIC_NAMES[self.metric]} credited to slates"

    @property
    def total_format(self) -> str:
        return ",.0f" if self.metric == "clicks" else ",.2f"

    @property
    def rows(self) -> list[ArmResult]:
        """The arms, after their total if there is one."""
        return [self.overall, *self.arms] if self.overall else list(self.arms)

    @property
    def compared(self) -> list[ArmResult]:
        """The rows whose lift says something. One half of a within-slate experiment is no control for the other."""
        return [] if self.within_slate and not self.overall else [arm for arm in self.rows if arm.lift]

    @property
    def number_format(self) -> str:
        if self.within_slate and math.isfinite(width := self.within_slate.lift.high - self.within_slate.lift.low):
            return number_format(max(abs(self.within_slate.lift.value), width))
        return number_format(max(abs((arm.lift or arm.mean).value) for arm in self.arms[:-1] or self.arms))

    @property
    def conclusion(self) -> str:
        """The result in plain words."""
        if self.split_ok is False:
            return "No conclusion can be drawn, because the arms do not have their planned shares of the users."
        if len(self.arms) == 1:
            return f"The log has only the arm {self.control!r}, so there is nothing to compare it with."
        if self.within_slate:
            with_holdout = [self._sentence(self.overall)] if self.overall else []
            return " ".join([self._within_slate_sentence(self.within_slate), *with_holdout])
        caveat = ["This does not show what the slates add to sales."] * self.responses_only
        return " ".join([*map(self._sentence, [self.overall] if self.overall else self.arms[:-1]), *caveat])

    @property
    def _period(self) -> str:
        return f" in {self.window_days:g} day{'s' * (self.window_days != 1)}" if self.window_days else ""

    def _within_slate_sentence(self, found: WithinSlate) -> str:
        lift, share, spec = found.lift, found.relative_lift, self.number_format
        net = "net of substitutes" if found.substitutes else "before what they took from other items"
        if not math.isfinite(lift.high - lift.low):
            return "There are too few users to tell what the slates added."
        if lift.low <= 0 <= lift.high:
            return (
                f"The experiment cannot tell whether the slates add anything: with 95% confidence, their effect on "
                f"{self.measure} per user{self._period}, {net}, lies between {lift.low:+{spec}} and "
                f"{lift.high:+{spec}}."
            )
        return f"The slates {self._change(lift, share)}, {net}. {_total_sentence(found.users, lift)}"

    def _sentence(self, arm: ArmResult) -> str:
        assert arm.lift and arm.relative_lift
        lift, share, spec = arm.lift, arm.relative_lift, self.number_format
        who, control = "the slates" if arm is self.overall else f"the arm {arm.name!r}", repr(self.control)
        period = self._period
        if math.isinf(lift.high - lift.low):
            return f"There are too few users to set {who} against {control}."
        if lift.low <= 0 <= lift.high:
            return (
                f"The experiment cannot tell {who} from {control}: with 95% confidence, the difference in "
                f"{self.measure} per user{period} lies between {lift.low:+{spec}} and {lift.high:+{spec}}."
            )
        return f"Against {control}, {who} {self._change(lift, share)}. {_total_sentence(arm.users, lift)}"

    def _change(self, lift: Interval, share: Interval) -> str:
        verb = "raised" if lift.value > 0 else "lowered"
        percent = f", or {abs(share.value):.1%}" if math.isfinite(share.value) else ""
        return f"{verb} {self.measure} per user{self._period} by {abs(lift.value):{self.number_format}}{percent}"

    @property
    def block_table(self) -> list[tuple[str, ...]]:
        """The blocks' figures as rows of text, after a header."""
        rows = [
            (one.name, f"{one.slates:,}", f"{one.clicks:,}", f"{one.purchases:,}", f"{one.credited:,.2f}")
            for one in self.blocks
        ]
        return [("block", "slates", "clicks", "purchases", "credited revenue"), *rows]

    @property
    def checks(self) -> dict[str, str]:
        """The further checks and estimates, in words."""
        split = {None: "not checked, as the log gives no shares", True: "as planned", False: "NOT as planned"}
        chance = "" if self.split_p_value is None else f" (p = {self.split_p_value:.2g})"
        blocks = self.within_slate.blocks.items() if self.within_slate else ()
        on_items = self.within_slate.on_items if self.within_slate else self.on_slates and self.on_slates.lift
        return {
            "traffic split": split[self.split_ok] + chance,
            **({"slates' own items": self._on_items(on_items)} if on_items else {}),
            **{f"block {name}": f"{interval_text(lift, '+' + self.number_format)} per user" for name, lift in blocks},
            "variance": f"{self.variance_removed:.0%} was explained by what was known of the users, and is taken out"
            if self.variance_removed
            else "not reduced, as too little was known of the users beforehand",
        }

    def _on_items(self, on_items: Interval) -> str:
        lift = interval_text(on_items, "+" + self.number_format)
        return f"{lift} per user, before any sales that they took from other items"

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. docs/experiments.md lists the keys."""
        derived = {"conclusion": self.conclusion, "split_ok": self.split_ok, "notes": [*self.warnings, *self.notes]}
        return jsonable(vars(self) | derived)

    def __str__(self) -> str:
        header = ("arm", f"lift over {self.control}", "relative lift", "mean", "users", "in all")
        rows = [
            (
                arm.name,
                interval_text(arm.lift, "+" + self.number_format) if arm.lift else "",
                interval_text(arm.relative_lift, "+.1%") if arm.relative_lift else "",
                format(arm.mean.value, self.number_format),
                f"{arm.users:,}",
                format(arm.total, self.total_format),
            )
            for arm in self.rows
        ]
        lines = [line if self.compared else line[:1] + line[3:] for line in (header, *rows)]
        title = f"{self.measure.capitalize()} per assigned user{' (95% intervals)' * bool(self.compared)}"
        table = f"{title}\n{aligned(lines)}"
        blocks = [f"{self.BLOCKS_TITLE}\n{aligned(self.block_table)}"] if self.blocks else []
        notes = map(paragraph, (*self.warnings, *self.notes))
        return "\n\n".join([paragraph(self.conclusion), table, *blocks, aligned(list(self.checks.items())), *notes])


def _total_sentence(users: int, lift: Interval) -> str:
    size, (low, high) = abs(lift.value), sorted(map(abs, (lift.low, lift.high)))
    return (
        f"Over {users:,} users that makes {size * users:,.0f}, and with 95% confidence between {low * users:,.0f} "
        f"and {high * users:,.0f}."
    )
