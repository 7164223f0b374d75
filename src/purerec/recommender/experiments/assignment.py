"""From every arm's policies for some users to the rows of the slate log."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from purerec.data import ASSIGNMENT_FIELDS, ITEM_FIELDS, pack_candidates
from purerec.policy.batch import posterior_batch
from purerec.recommender.catalogue import listed_ids
from purerec.recommender.experiments.arms import Arms
from purerec.recommender.pipeline import Solved
from purerec.runtime.arrays import Flags, Floats, Ints
from purerec.slates import Chances, Draw, draw, slate_ids, user_uniforms

_FIELDS = {**ITEM_FIELDS, **ASSIGNMENT_FIELDS}
_FIRST, _LAST = ("slate_id", "user_id"), ("lift", "candidates")
LOG_SCHEMA = pl.Schema({name: _FIELDS[name] for name in (*_FIRST, *(n for n in _FIELDS if n not in _LAST), *_LAST)})
_NO_DRAW = Draw._make(np.empty((len(Draw._fields), 0), np.int64))


class SlateRecord(NamedTuple):
    """One slate of the log as plain values. For a few users, a frame would cost more than solving the policies."""

    about: dict[str, Any]  # the `ASSIGNMENT_FIELDS`
    items: list[dict[str, Any]]  # the `ITEM_FIELDS` that apply, by slot


@dataclass(frozen=True)
class ArmPolicy:
    """One arm's policies for all the users, whichever arm they are in. `contrasted`: it helps to measure influence."""

    arm: str
    share: float
    solved: Solved
    contrasted: bool

    @cached_property
    def chances(self) -> Chances:
        return self.solved.chances()

    @cached_property
    def display_effect(self) -> Floats:
        """(candidates,) posterior / prior − 1 at influence 1, under this arm's policy."""
        prior = self.solved.solution.prior
        posterior = posterior_batch(self.solved.problems, self.solved.solution.policy)
        return np.divide(posterior, prior, out=np.ones(len(prior)), where=prior != 0) - 1


@dataclass(frozen=True)
class Showable:
    """(pairs,) Each user and item that some arm could show, by user and then item id."""

    user: Ints
    item_id: list[str]
    of_arms: list[Ints]  # each arm's (candidates,) rows here, or -1 where it never shows one
    in_slot: Floats  # (pairs, k) the chances before the user's arm is drawn, the holdout aside

    @classmethod
    def of(cls, policies: list[ArmPolicy]) -> "Showable":
        rows = [np.flatnonzero(policy.chances.propensity) for policy in policies]
        lists = [policy.solved.shortlist.lists for policy in policies]
        items, item_ids = [own.items[kept] for own, kept in zip(lists, rows, strict=True)], policies[0].solved.item_ids
        if any(policy.solved.item_ids is not item_ids for policy in policies):
            named = [policy.solved.item_ids.gather(own) for policy, own in zip(policies, items, strict=True)]
            item_ids = pl.concat(named).unique().sort()
            items = [item_ids.search_sorted(own).to_numpy() for own in named]
        keys = [own.user[kept] << 32 | item for own, kept, item in zip(lists, rows, items, strict=True)]
        pairs = keys[0] if len(keys) == 1 else np.unique(np.concatenate(keys))
        everyone = sum(policy.share for policy in policies)
        of_arms = [np.full(len(own.items), -1) for own in lists]
        in_slot = np.zeros((len(pairs), policies[0].chances.slot_propensity.shape[1]))
        for policy, kept, own, places in zip(policies, rows, keys, of_arms, strict=True):
            places[kept] = np.searchsorted(pairs, own)
            in_slot[places[kept]] += policy.share / everyone * policy.chances.slot_propensity[kept]
        return cls(pairs >> 32, listed_ids(item_ids, pairs & 0xFFFFFFFF), of_arms, np.minimum(in_slot, 1))

    @cached_property
    def anywhere(self) -> Floats:
        return np.minimum(self.in_slot.sum(axis=1), 1)

    def packed(self, policies: list[ArmPolicy], draws: list[Draw], arm: Ints) -> list[str]:
        """Each user's `candidates` field. `arm` (users,) is the policy that their slate is, or would be, drawn from."""
        count = len(self.user)
        (slot, events), (propensity, response) = np.zeros((2, count), np.int64), np.zeros((2, count))
        new = np.zeros(count, np.bool_)
        # What describes a pair must not depend on the user's arm, so the first arm that could show it decides.
        for number in reversed(range(len(policies))):
            policy, places, drawn = policies[number], self.of_arms[number], draws[number]
            listed, rows = policy.solved.shortlist, np.flatnonzero(places >= 0)
            here = places[rows]
            response[here], new[here], events[here] = (
                listed.response[rows],
                ~listed.seen[rows],
                listed.category_events[rows],
            )
            own = arm[self.user[here]] == number
            propensity[here[own]] = policy.chances.propensity[rows[own]]
            slot[places[drawn.row]] += drawn.slot
        log_slots = np.log(np.arange(1, self.in_slot.shape[1] + 1))
        columns = {
            "slot": slot,
            "propensity": propensity.round(6),
            "pooled_propensity": self.anywhere.round(6),
            "log_slot": ((self.in_slot * log_slots).sum(axis=1) / self.anywhere).round(3),
            "response": response.round(7),
            "new": new,
            "category_events": events,
        }
        offsets = np.searchsorted(self.user, np.arange(len(arm) + 1))
        lists = {name: column.tolist() for name, column in columns.items()}
        return pack_candidates(lists | {"item_id": self.item_id}, offsets.tolist())


@dataclass(frozen=True)
class Assignment:
    """One draw of an experiment. `fingerprint` stands for its arms and all their plans."""

    arms: Arms
    fingerprint: str
    seed: int | list[int]  # or one for each user
    time: datetime
    placements: Mapping[str, str]  # by arm
    horizon_days: float | None

    def log_rows(
        self, user_ids: pl.Series | list[str], policies: list[ArmPolicy], contexts: list[str | None] | None = None
    ) -> "LogRows":
        """Each user's slate from their arm, in order, or one row with no item."""
        ids = list(user_ids)
        arms = [self.arms.arm_of(user_id) for user_id in ids]
        seeds = self.seed if isinstance(self.seed, list) else [self.seed] * len(ids)
        numbers = {policy.arm: number for number, policy in enumerate(policies)}
        treated = np.array([not arm.holdout for arm in arms], np.bool_)
        drawn_from = np.array([numbers[self.arms.showing_arm_of(user_id).name] for user_id in ids], np.int64)
        uniforms, slates = np.empty(len(ids)), []
        for user, (user_id, seed, arm) in enumerate(zip(ids, seeds, arms, strict=True)):
            # A holdout's slate has no contents, so its id owes nothing to the request.
            said = None if arm.holdout else policies[numbers[arm.name]].solved.batch.said
            slates += slate_ids(seed, self.fingerprint, [user_id], said[user] if said else "")
            uniforms[user] = user_uniforms(seed, [user_id])[0]
        showable, draws, parts = Showable.of(policies), [], []
        for number, policy in enumerate(policies):
            draws.append(_draw_of(policy, drawn_from == number, uniforms))
            if len((shown := _of_members(draws[-1], treated)).user):
                parts.append(_shown_rows(number, policies, showable, shown))
        of_users: dict[str, list[Any]] = {
            "slate_id": slates,
            "user_id": ids,
            "time": [self.time] * len(ids),
            "experiment": [self.arms.label] * len(ids),
            "arm": [arm.name for arm in arms],
            "arm_share": [arm.share for arm in arms],
            "holdout": [arm.holdout for arm in arms],
            "placement": [self.placements[arm.name] for arm in arms],
            "context": contexts or [None] * len(ids),
            "horizon_days": [self.horizon_days] * len(ids),
            "candidates": showable.packed(policies, draws, drawn_from),
        }
        return LogRows(of_users, parts)


@dataclass(frozen=True)
class LogRows:
    """of_users: the assignments' fields. parts: each arm's shown items, with `user` for the position in `of_users`."""

    of_users: dict[str, list[Any]]
    parts: list[dict[str, Any]]

    def frame(self) -> pl.DataFrame:
        none_shown = pl.DataFrame(schema={"user": pl.Int64, **ITEM_FIELDS})
        shown = pl.concat([none_shown, *map(pl.DataFrame, self.parts)], how="diagonal_relaxed")
        users = pl.DataFrame(self.of_users, ASSIGNMENT_FIELDS).with_columns(user=pl.int_range(pl.len()))
        rows = users.join(shown, on="user", how="left", maintain_order="left_right")
        rows = rows.with_columns(pl.when(pl.col("user").is_first_distinct()).then("candidates"))
        return rows.select(LOG_SCHEMA.names()).cast(LOG_SCHEMA)

    def records(self) -> list[SlateRecord]:
        slates = [SlateRecord(about, []) for about in _rows_of(self.of_users)]
        for part in self.parts:
            lists = {name: _as_list(part[name]) for name in ITEM_FIELDS if name in part}
            for user, item in zip(part["user"].tolist(), _rows_of(lists), strict=True):
                slates[user].items.append(item)
        return slates


def _rows_of(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _as_list(column: pl.Series | np.ndarray | list[Any]) -> list[Any]:
    if isinstance(column, list):
        return column
    return column.tolist() if isinstance(column, np.ndarray) else column.to_list()


def _draw_of(policy: ArmPolicy, members: Flags, uniforms: Floats) -> Draw:
    if not members.any():
        return _NO_DRAW
    problems, solved = policy.solved.problems, policy.solved
    return _of_members(draw(problems.offsets, solved.solution.policy, solved.worth, problems.limits, uniforms), members)


def _of_members(drawn: Draw, members: Flags) -> Draw:
    return drawn if members.all() else Draw._make(column[members[drawn.user]] for column in drawn)


def _shown_rows(arm: int, policies: list[ArmPolicy], showable: Showable, drawn: Draw) -> dict[str, Any]:
    own, pairs = policies[arm], showable.of_arms[arm][drawn.row]
    pooled = {
        "pooled_propensity": showable.anywhere[pairs],
        "pooled_slot_propensity": showable.in_slot[pairs, drawn.slot - 1],
    }
    contrasted = [other for other in policies if other.contrasted]
    contrasts = _contrasts(own, contrasted, drawn.row) if own.contrasted else {}
    item_ids = [showable.item_id[pair] for pair in pairs.tolist()]
    return {"user": drawn.user, **own.solved.shown(drawn, item_ids), **pooled, **contrasts}


def _contrasts(own: ArmPolicy, contrasted: list[ArmPolicy], rows: Ints) -> dict[str, Floats]:
    """Each item's display effect here, and its mean effect and log slot over the arms that might have shown it.

    Contrasted arms have the same candidates.
    """
    log_slots = np.log(np.arange(1, own.chances.slot_propensity.shape[1] + 1))
    weights = [policy.share * policy.chances.propensity[rows] for policy in contrasted]
    effects = [policy.display_effect[rows] for policy in contrasted]
    slots = sum(policy.share * (policy.chances.slot_propensity[rows] * log_slots).sum(axis=1) for policy in contrasted)
    return {
        "display_effect": own.display_effect[rows],
        "usual_display_effect": np.average(effects, axis=0, weights=weights),
        "usual_log_slot": slots / np.sum(weights, axis=0),
    }
