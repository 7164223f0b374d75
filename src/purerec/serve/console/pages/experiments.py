"""Experiments: each arm's lift in plain words, and how much longer it needs."""

import math
from functools import partial
from statistics import NormalDist
from time import monotonic
from typing import Any

from purerec import defaults
from purerec.evaluation import ArmResult, WithinSlate
from purerec.metrics import Interval
from purerec.recommender import Arm
from purerec.runtime.errors import InputError
from purerec.serve.console.background import Background
from purerec.serve.console.comparison import Analysis, analyse
from purerec.serve.console.figures import Figures
from purerec.serve.console.mirror import Mirror
from purerec.serve.console.request import ConsoleRequest
from purerec.serve.console.wording import counted, duration

_GOALS = sorted({2, round(100 * defaults.LIFT), 10, 20})  # percent
_FRESH_SECONDS = 10
_Z_95, _Z_80 = NormalDist().inv_cdf(0.975), NormalDist().inv_cdf(0.8)
_Z_EARLY = 3.29  # The Haybittle-Peto bound, p < 0.001, which allows for looking before the planned end.
_YEAR = 365 * 86_400
_SETTINGS = {
    "model": "from another model",
    "rules": "under rules of their own",
    "placement": "chosen as for “{}”",
    "explore": "that try less certain items too (explore = {:g})",
    "new_share": "with at least {:.0%} of the items new to them",
    "floor": "in which every candidate has some chance",
    "influence": "that count on display to change tastes (influence {})",
}


class ExperimentsPage:
    def __init__(self, mirror: Mirror, figures: Figures) -> None:
        self._mirror, self._figures, self._background = mirror, figures, Background()

    def content(self, request: ConsoleRequest) -> dict[str, Any]:
        served, pending = self._mirror.served, self._figures.backlog()
        logged = {label: last for label, (*_, last) in self._mirror.store.experiments().items()}
        arms = served.deployment.inputs.arms
        running = [arms.label] if len(arms.arms) > 1 else []
        labels = list(dict.fromkeys([*running, *sorted(logged, key=logged.__getitem__, reverse=True)]))
        label, analysis, fault = request.choice("experiment", labels or [""]), None, None
        goal = request.number("goal", round(100 * defaults.LIFT), 1, 100)
        # Until the whole log is read, users' first assignments are not known.
        if label in logged and not pending:
            try:
                work = partial(analyse, served, label)
                analysis = self._background.result(label, work, monotonic() // _FRESH_SECONDS)
            except InputError as error:
                fault = str(error)
        return {
            "label": label,
            "pending": pending,
            "labels": labels,
            "running": label in running,
            "logged": label in logged,
            "arms": [(arm, _purpose(arm)) for arm in arms.arms] if label in running else [],
            "goal": goal,
            "goals": _GOALS,
            "analysis": analysis,
            "updating": self._background.is_working(label),
            "fault": fault,
            "verdicts": _verdicts(analysis, goal) if analysis else [],
        }


def _verdicts(analysis: Analysis, goal: int) -> list[dict[str, Any]]:
    result, base = analysis.result, analysis.result.arms[-1].mean.value
    verdicts = [_verdict(analysis, arm) | _needs(analysis, arm.lift, base, goal) for arm in result.compared if arm.lift]
    if within := result.within_slate:
        return [_within_slate(result.measure, within) | _needs(analysis, within.lift, base, goal), *verdicts]
    return verdicts


def _tone(lift: Interval) -> tuple[str, str]:
    return ("good", "Ahead") if lift.low > 0 else ("bad", "Behind") if lift.high < 0 else ("", "No clear difference")


def _within_slate(measure: str, found: WithinSlate) -> dict[str, Any]:
    share, (tone, title) = found.relative_lift, _tone(found.lift)
    words = "Users have brought too little so far to give what the slates add as a share."
    if math.isfinite(share.high - share.low):
        words = f"The slates very likely change {measure} by between {share.low:+.1%} and {share.high:+.1%}."
    words = f"{words} {found.limits}"
    return {"name": "What the slates add", "share": share.value, "tone": tone, "title": title, "words": words}


def _purpose(arm: Arm) -> str:
    """What its users get."""
    if arm.holdout:
        return "They are shown nothing, so they tell what the shop sells without recommendations."
    if "half" in arm.settings:
        return "They are shown items from one half of the catalogue, so the other half tells what sells unshown."
    own = [words.format(arm.settings[key]) for key, words in _SETTINGS.items() if key in arm.settings]
    if "lift" in arm.settings:
        own.append("ranked by the sales that they add" if arm.settings["lift"] else "ranked by the chance of a sale")
    return f"They get slates {', '.join(own)}." if own else "They get the usual slates."


def _verdict(analysis: Analysis, arm: ArmResult) -> dict[str, Any]:
    assert arm.lift and arm.relative_lift
    result, lift, share = analysis.result, arm.lift, arm.relative_lift
    who = "Users who are shown slates" if arm is result.overall else f"Users in “{arm.name}”"
    others = f"those in “{result.control}”"
    tone, title = _tone(lift)
    if not math.isfinite(share.high - share.low):
        words = f"{who} and {others} have brought too little so far to give the difference as a share."
    elif tone:
        least, most = sorted(map(abs, (share.low, share.high)))
        words = (
            f"{who} bring {abs(share.value):.1%} {'more' if lift.value > 0 else 'less'} in {result.measure} than "
            f"{others}. The true figure is very likely between {least:.1%} and {most:.1%}."
        )
    else:
        words = (
            f"{who} may bring anything from {abs(share.low):.1%} less to {abs(share.high):.1%} more in "
            f"{result.measure} than {others}."
        )
    name = "All slates together" if arm is result.overall else arm.name
    return {"name": name, "share": share.value, "tone": tone, "title": title, "words": words}


def _needs(analysis: Analysis, lift: Interval, base: float, goal: int) -> dict[str, Any]:
    """An interval narrows with the square root of the users, who are taken to go on coming at the pace so far."""
    error = (lift.high - lift.low) / (2 * _Z_95)
    if not (base > 0 and math.isfinite(error)):
        return {"done": 0.0, "needs": "It is too early to say how much longer it needs."}
    times = ((_Z_95 + _Z_80) * error / (base * goal / 100)) ** 2 * analysis.analysed / analysis.users
    side = "ahead" if lift.value > 0 else "behind"
    if times <= 1:
        found = f"it is {side}" if lift.low * lift.high > 0 else f"a lift of {goal}% would most likely have shown"
        return {"done": 1.0, "needs": f"The question is answered. It has enough users, and {found}."}
    if abs(lift.value) > _Z_EARLY * error:
        return {
            "done": 1.0,
            "needs": f"The question is answered. It is {side} by too much for chance, even this early.",
        }
    more, longer = (
        counted(float(f"{analysis.users * (times - 1):.2g}") or 1, "more user"),
        analysis.seconds * (times - 1),
    )
    wait = "over a year" if longer > _YEAR else duration(longer)
    needs = f"To find a lift as small as {goal}%, it needs about {more}: {wait} at the pace so far."
    return {"done": 1 / times, "needs": needs}
