"""What a policy would have earned, from a log of another policy's slates. See docs/experiments.md."""

import math
import os
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from purerec.data import Choices, Dataset, SlateLog, Source, read_log, read_target
from purerec.data.logs import AUDIENCE, LISTING
from purerec.evaluation.attribution import Attribution
from purerec.evaluation.formatting import aligned, interval_text, jsonable
from purerec.evaluation.offpolicy.estimators import (
    bound_reward,
    effective_sample_size,
    estimate_rewards,
    measure_coverage,
    widened_for_delays,
)
from purerec.evaluation.offpolicy.targets import Matched, ModelTarget, match_target
from purerec.evaluation.outcomes import (
    Metric,
    OutcomeEvents,
    checked_settings,
    choices_for,
    feedback_notes,
    first_time,
    has_outcomes,
    ledger_for,
    logged_rewards,
    read_export,
    slate_responses,
)
from purerec.metrics import Interval
from purerec.recommender import Model, Plan, PlanKeywords, load, served_placements
from purerec.recommender.storage import MANIFEST
from purerec.runtime.errors import InputError

_DEFAULT_WINDOW = timedelta(days=7)
_MAX_WEIGHT_SURPLUS, _MIN_NOTABLE_WIDENING = 0.05, 1.25
_TITLES = {"ips": "IPS", "snips": "self-normalised IPS", "dr": "doubly robust"}


@dataclass(frozen=True)
class Estimate:
    """A target policy's `metric` per impression, with 95% intervals over each `unit` of the log.

    dr: None unless the target is a model, or a table with predictions.
    bounded: the log cannot reach a material share of the target. Each estimator then has bounds and a NaN value, and
        `reached` has the plain estimates, which rest on the reached part alone.
    logged: what the logging policy itself earned.
    propensity: "slot" or "anywhere", the kind of probability in the weights.
    """

    metric: Metric
    ips: Interval
    snips: Interval
    dr: Interval | None
    bounded: bool
    reached: dict[str, Interval]
    logged: Interval
    unreachable_share: Interval
    effective_sample_size: float
    max_weight: float
    impressions: int
    units: int
    unit: str
    propensity: str
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return jsonable({name: value for name, value in vars(self).items() if value is not None})

    def __str__(self) -> str:
        if self.bounded:
            estimates = [("target, bounds only", f"{self.ips.low:.4g} to {self.ips.high:.4g}")]
            guesses = {"snips": "on the reached part", "dr": "trusting the model for the rest"}
            estimates += [
                (guesses[name], interval_text(self.reached[name])) for name in guesses if name in self.reached
            ]
        else:
            estimates = [(f"target, {_TITLES[name]}", interval_text(part)) for name, part in self.reached.items()]
        facts = [
            ("impressions", f"{self.impressions:,}, resampled as {self.units:,} {self.unit}s"),
            ("propensities", "of the item in its slot" if self.propensity == "slot" else "of the item in any slot"),
            ("effective sample size", f"{self.effective_sample_size:,.0f}"),
            ("largest weight", f"{self.max_weight:,.1f}"),
            ("out of the log's reach", interval_text(self.unreachable_share, ".1%")),
        ]
        table = aligned([*estimates, ("logging policy", interval_text(self.logged)), ("", ""), *facts])
        return "\n\n".join([f"{self.metric.capitalize()} per impression (95% intervals)", table, *self.notes])


def estimate(
    log: Source,
    target: Model | Plan | Source,
    *,
    outcomes: Source | Dataset | None = None,
    items: Source | None = None,
    metric: Metric | None = None,
    window: timedelta | float | None = None,
    clip: float | None = None,
    columns: Choices | None = None,
    time_format: str | None = None,
    time_zone: str | None = None,
    store: str | None = None,
    k: int | None = None,
    **settings: Unpack[PlanKeywords],
) -> Estimate:
    """Estimate what `target` would have earned on the impressions in `log`, if display does not change tastes.

        print(purerec.estimate("purerec-log", model, explore=0.05))

    log: a file, a frame or the service's folder, with a propensity for each item shown.
    target: a plan; a model or its path, planned with `k` (by default the log's) and `settings`; or a table of `item`
        and `probability`, with optional `user`, `position` and `prediction`. A model answers each slate's own placement
        and context. `placement=` keeps to the slates of one.
    outcomes: the shop's events, and `items` its prices, in place of the log's own clicks. An event counts once, for the
        latest impression of its item to its user in the `window` before it: days, by default the model's horizon or 7.
    store: the service's, where its folder does not lead to it. Its events count as outcomes too.
    time_zone: that of any times which name none, such as "America/Chicago".
    metric: "clicks", which is any response to the item and the default, "value" or "margin".
    clip: the largest weight allowed. It trades variance for bias, so the default is none.
    columns: roles of the log's columns, and with "target.", "outcomes." or "items." before them, of those tables'.

    Returns an `Estimate`, of which `dr`, or else `snips`, is the one to read.
    """
    window = checked_settings(metric, window, time_zone)
    if clip is not None and not clip > 0:
        raise InputError(f"clip must be a weight above 0, not {clip}.")
    required = ("item", "propensity") if outcomes is None else ("user", "item", "propensity")
    slates = read_log(log, required, choices_for("", columns), time_format)
    shown = pl.col("item_id").is_not_null()
    if not slates.rows.select(shown.any()).item():
        raise InputError(f"{slates.name} has no item that was shown. Serve some slates first.")
    placement = target.settings.placement if isinstance(target, Plan) else settings.pop("placement", None)
    policy = _policy(target, k, settings, choices_for("target", columns))
    full_log, slates = slates, _in_placement(_first_on_page(slates), placement, policy)
    given = outcomes is not None or items is not None
    export = read_export(outcomes, items, columns, time_format) if given else None
    ledger, since = ledger_for(log, full_log, export, store, metric or "clicks"), first_time(full_log, full_log.rows)
    # Feedback says best which slate a click was on.
    by_feedback = outcomes is None and metric in (None, "clicks") and len(ledger.feedback) > 0
    # A product is one thing in all its variants, so buying another size than was shown counts.
    catalogue = policy.model.catalogue if isinstance(policy, ModelTarget) else ledger.items

    def by_product(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(catalogue.product_ids(rows["item_id"]))

    products = replace(slates, rows=by_product(slates.rows))
    if has_outcomes(ledger, since) and not by_feedback:
        events = OutcomeEvents.in_ledger(ledger, metric or "clicks", since, prefix="outcomes.")
        window = window or (policy.model.horizon if isinstance(policy, ModelTarget) else None) or _DEFAULT_WINDOW
        events = replace(events, events=by_product(events.events))
        timed = (
            Attribution.of(products, products.rows, events, time_zone).by_account(ledger.people).checked(slates.name)
        )
        metric, notes = events.metric, [*events.notes, *timed.notes, *timed.notes_on_open_windows(window)]
        rewards = timed.credited(window).select(pl.all().clip(upper_bound=1) if metric == "clicks" else pl.all())
    elif full_log.feedback is None:
        reward, metric = logged_rewards(full_log, metric)
        rewards, notes = slates.rows.select(reward), []
    else:
        metric, notes = metric or "clicks", feedback_notes(ledger, full_log)
        responses = slate_responses(ledger, metric).select("slate_id", "item_id", "reward")
        rewards = slates.rows.join(responses, on=["slate_id", "item_id"], how="left", maintain_order="left")
        rewards = rewards.select(pl.col("reward").fill_null(0.0))
    policy = by_product(policy) if isinstance(policy, pl.DataFrame) else policy
    matched = match_target(products, products.rows.with_columns(rewards).filter(shown), policy, metric)
    return summarise(matched, metric, clip, [*slates.notes, *notes, *matched.notes, *_notes_on_leaks(slates, policy)])


def _policy(
    target: Model | Plan | Source, k: int | None, settings: PlanKeywords, columns: Choices
) -> ModelTarget | pl.DataFrame:
    if isinstance(target, str | os.PathLike) and (Path(target) / MANIFEST).exists():
        target = load(target)
    if isinstance(target, Model):
        return ModelTarget(
            target,
            lambda size, placement, block: target.plan(
                size if k is None else k, **settings | {"placement": placement, "block": block}
            ),
        )
    if given := [*settings, *(["k"] if k is not None else [])]:
        raise InputError(f"{', '.join(given)} can only be set where the target is a model.")
    return (
        ModelTarget(target.model, lambda size, placement, block: target)
        if isinstance(target, Plan)
        else read_target(target, columns)
    )


def _first_on_page(log: SlateLog) -> SlateLog:
    """Drop the slates whose candidates the caller or an earlier block restricted, since the target's would differ."""
    if "block" not in log:
        return log
    later = pl.col("page_position") > 1 if "page_position" in log else pl.lit(False)
    rows = log.rows.filter(~(later | pl.col("block").is_in([LISTING, AUDIENCE])).fill_null(False))
    if rows["item_id"].is_null().all():
        raise InputError(f"{log.name} has only listings, audiences or later blocks of pages, which no target answers.")
    note = "Listings, audiences and all but the first block of each page are left out."
    return replace(log, rows=rows, notes=(*log.notes, *[note] * (len(rows) < len(log.rows))))


def _in_placement(log: SlateLog, wanted: str | None, policy: ModelTarget | pl.DataFrame) -> SlateLog:
    """The rows that the target answers, each with the `placement` in which it does."""
    rows, model = log.rows, policy.model if isinstance(policy, ModelTarget) else None
    if "placement" not in log:
        return replace(log, rows=rows.with_columns(placement=pl.lit(wanted or "home")))
    logged = rows.drop_nulls("item_id")["placement"].unique().sort().to_list()
    arms = rows.drop_nulls("item_id").select("^(experiment|arm)$", "placement").unique()
    # If each arm has its own placement, all arms answered the same kind of request, so all rows count.
    if len(logged) > 1 and "arm" in log and len(arms) == arms["arm"].n_unique():
        if wanted is None and model is not None:
            raise InputError(f"The arms of {log.name} differ in placement. Give the target's with --placement.")
        return replace(log, rows=rows.with_columns(placement=pl.lit(wanted)))
    answered = [wanted] if wanted else served_placements(model) if model else logged
    if not {*answered} & {*logged}:
        raise InputError(
            f"{log.name} holds slates of {', '.join(logged)}, and the target is for {', '.join(answered)}. "
            "Give a target for one of the log's placements."
        )
    others = ", ".join(name for name in logged if name not in answered)
    notes = [f"The slates of {others} are left out: the target is not for that placement."] if others else []
    return replace(log, rows=rows.filter(pl.col("placement").is_in(answered)), notes=(*log.notes, *notes))


def _notes_on_leaks(log: SlateLog, policy: ModelTarget | pl.DataFrame) -> list[str]:
    end = policy.model.end if isinstance(policy, ModelTarget) else None
    if end is None or "time" not in log or not (seen := (log.rows["time"] < end).sum()):
        return []
    return [
        f"The model was fitted on events up to {end:%Y-%m-%d %H:%M}, after {seen / len(log.rows):.0%} of the log. "
        "If it learned these outcomes, the estimates are too high: fit it on earlier events."
    ]


def summarise(matched: Matched, metric: Metric, clip: float | None, notes: list[str]) -> Estimate:
    """Compute the estimates for rows that have their rewards and weights. It appends to `notes`."""
    rows = matched.impressions
    coverage = measure_coverage(rows)
    # Money has no ceiling. Bounds need one, and take the largest reward in the log.
    lowest, highest = min(float(rows.reward.min()), 0.0), float(rows.reward.max())
    possible = (0.0, 1.0) if metric == "clicks" else (-math.inf if lowest < 0 else 0.0, math.inf)
    reached = estimate_rewards(rows, possible, 0.0 if coverage.material else coverage.shortfall, clip)
    narrow, reached = reached["snips"], widened_for_delays(rows, reached, possible, clip)
    if reached["snips"].high - reached["snips"].low > _MIN_NOTABLE_WIDENING * (narrow.high - narrow.low):
        notes.append(
            "Many outcomes came after a later slate that lacked their item. The values credit the slate that had it. "
            "The intervals also allow that users would have chosen it anyway, and are wider for that."
        )
    estimates = reached
    if coverage.material:
        estimates = dict.fromkeys(reached, bound_reward(rows, (lowest, highest if highest > 0 else possible[1])))
        hint = "or drop the target's positions, " if matched.by_slot else ""
        notes.append(
            f"The log cannot reach about {coverage.unreachable.value:.0%} of the target, so any single number would be "
            f"biased. Log a coverage arm with a floor, {hint}and estimate again."
        )
    if coverage.surplus > _MAX_WEIGHT_SURPLUS:
        notes.append(
            f"The weights average {rows.weight.mean():.2f}, where right propensities give at most 1. Check that they "
            f"are the chance of the item {'in its slot' if matched.by_slot else 'anywhere in the slate'}."
        )
    if clip is not None:
        notes.append(f"{np.count_nonzero(rows.weight > clip):,} weights were clipped to {clip:g}, which adds bias.")
    return Estimate(
        metric=metric,
        ips=estimates["ips"],
        snips=estimates["snips"],
        dr=estimates.get("dr"),
        bounded=coverage.material,
        reached=reached,
        logged=rows.ratio(rows.reward, np.ones(len(rows.reward))),
        unreachable_share=coverage.unreachable,
        effective_sample_size=effective_sample_size(rows.weight),
        max_weight=float(rows.weight.max()),
        impressions=len(rows.unit),
        units=int(rows.unit.max()) + 1,
        unit=matched.unit,
        propensity="slot" if matched.by_slot else "anywhere",
        notes=tuple(notes),
    )
