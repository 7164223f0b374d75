"""An evaluation in words, for the terminal, the JSON's notes and the report."""

import math
import textwrap
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from purerec.data import Kind
from purerec.evaluation.replay_plans import DEFAULT
from purerec.evaluation.wording import aligned, interval_text
from purerec.metrics import Interval
from purerec.recommender import PER_USER_KEYS
from purerec.response import Bar

if TYPE_CHECKING:
    from purerec.evaluation.replay_result import Evaluation, Standings

NOT_INCREMENTAL = (
    "Replay counts what users did without our display. It shows how well a policy anticipates them, not what it "
    "adds: only an experiment with a holdout (purerec compare) shows what is incremental, or any display effect."
)
_FEW_HITS = 100
_WIDTH = 110


def summary(result: "Evaluation", policies: Collection[str] | None) -> str:
    parts = [paragraph(setting(result))]
    for standings in result.tabled:
        parts.append(f"{paragraph(who(result, standings))}\n{table(result, standings, policies or standings.policies)}")
    return "\n\n".join([*parts, *map(paragraph, [f"Calibration. {calibration(result)}", *notes(result)])])


def paragraph(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)


def table(result: "Evaluation", standings: "Standings", policies: Collection[str]) -> str:
    headline, *others = result.measures
    rows = [["policy", result.measures[headline], "against default", *map(result.measures.get, others)]]
    rows[0] += ["coverage", "new items"]
    for name in policies:
        score = standings.policies[name]
        lift = "" if name == DEFAULT else interval_text(score.lifts[headline], "+.1%")
        cells = [interval_text(score.means[headline], style(result, headline)), lift]
        cells += [format(score.means[key].value, style(result, key)) for key in others]
        rows.append([name, *cells, f"{result.coverage(score):.1%}", f"{score.new_share.value:.0%}"])
    return aligned([list(map(str, row)) for row in rows])


def style(result: "Evaluation", measure: str) -> str:
    """A format that gives each table's best policy three digits or more, whatever the currency."""
    bests = [max(abs(score.means[measure].value) for score in group.policies.values()) for group in result.tabled]
    largest = min((best for best in bests if best > 0), default=1.0)
    return f",.{max(2 if largest < 1000 else 0, 2 - math.floor(math.log10(largest)))}f"


def setting(result: "Evaluation") -> str:
    train, test, settings = f"{result.train_events:,}", f"{result.test_events:,}", result.plan.settings
    if result.split_at and result.last_time:
        split = f"Fitted on the {train} events before {_time(result.split_at)}, and scored on the {test} from then "
        split += f"to {_time(result.last_time)} (UTC)."
    else:
        split = f"Fitted on {train} events, and scored on {test} others chosen at random."
    repeats = "allowed" if result.model.responder.signal.repeats else "excluded"
    return (
        f"{split} Slates of {settings.k} for {result.model.objective}, with repeats {repeats}. "
        f"The default policy has explore {settings.explore:g} and influence {settings.influence:g}."
    )


def who(result: "Evaluation", standings: "Standings") -> str:
    kind = "cold users (those with no history)" if standings is result.cold else "users with a history"
    count = f"{standings.population:,}"
    if standings.users < standings.population:
        count = f"a random {standings.users:,} of {count}"
    return f"Means and 95% intervals over {kind} who have a held-out {_event(result)}: {count}."


def calibration(result: "Evaluation") -> str:
    if result.calibration is None:
        return "The held-out events hold nothing to check the predicted response against."
    overall, horizon = result.calibration.overall, result.model.horizon
    outcome = _event(result)
    if result.model.responder.signal.per_impression:
        trials = f"Of {overall.trials:,.0f} held-out impressions of items known before the split"
    else:
        trials = f"Of the default policy's slots for {result.calibration.users:,} users with a history, back or not"
        outcome += f" within {_duration(horizon)}" if horizon else ""
    spec = f".{max(1, -1 - math.floor(math.log10(max(overall.predicted, 1e-8))))}%"
    observed = interval_text(overall.observed, spec)
    return f"{trials}, the model expected {overall.predicted:{spec}} to get a {outcome}, and {observed} did."


def notes(result: "Evaluation") -> list[str]:
    return [counting(result), NOT_INCREMENTAL, *cautions(result)]


def counting(result: "Evaluation") -> str:
    counted = f"A hit is an item on a user's slate for which they have a held-out {_event(result)}, counted once."
    if result.money:
        which = "each hit that was bought" if _has_purchases(result) else "each hit, as the log has no purchases"
        counted += (
            f" Matched {result.money} adds up, for {which}, the {result.money} of one typical purchase of that item "
            "as known before the split. It is not what the user spent."
        )
    return counted


def cautions(result: "Evaluation") -> list[str]:
    """What a reader must know about this log in particular."""
    model, rules, found = result.model, result.plan.rules, []
    if not result.main.users:
        found.append(f"No held-out event is a {_event(result)}, so nobody can be scored. Split earlier.")
    elif result.main.users * max(score.means["hits"].value for score in result.main.policies.values()) < _FEW_HITS:
        found.append(f"No policy has as many as {_FEW_HITS} hits in all. Read the intervals, not the order.")
    if result.cold.users and all(standings is not result.cold for standings in result.tabled):
        found.append(f"Cold users, who have no history, are left out: too few came to compare ({result.cold.users}).")
    if result.split_at is None:
        found.append("The log has no usable times, so the split is random. Predicting the future is harder than this.")
    if model.responder.signal.per_impression:
        found.append(
            "This log records what another policy showed, and an item that it did not show cannot be a hit. "
            "Where the log has propensities, purerec estimate corrects for that."
        )
    elif _falls_short(result):
        found.append("The held-out period is shorter than the model's horizon, so the observed rates fall short.")
    if model.responder.signal.bar == Bar.SEEN:
        found.append("With repeats excluded, buy-again has only its top-up, and so equals popularity.")
    if unbound := [key for key in PER_USER_KEYS if getattr(rules, key)] + ["exposure"] * bool(rules.exposure):
        found.append(f"The baselines show only eligible items, but are not bound by {' or '.join(unbound)}.")
    return found


def verdict(lift: Interval) -> int:
    """1 or -1 where the interval lies to one side of zero, and otherwise 0."""
    return (lift.low > 0) - (lift.high < 0)


def _falls_short(result: "Evaluation") -> bool:
    end, horizon = result.model.end, result.model.horizon
    return bool(end and horizon and result.last_time and result.last_time - end < 0.9 * horizon)


def _has_purchases(result: "Evaluation") -> bool:
    return bool((result.model.snapshot.histories.kind == Kind.PURCHASE).any())


def _event(result: "Evaluation") -> str:
    kinds = result.model.snapshot.histories.kind
    if result.model.responder.signal.funnel or (kinds == Kind.PURCHASE).all():
        return "purchase"
    return "click, view or purchase" if _has_purchases(result) else "click or view"


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def _duration(horizon: timedelta) -> str:
    return str(horizon).removesuffix(", 0:00:00")
