"""From every arm's policies for some users to the rows of the slate log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from purerec.data import ASSIGNMENT_FIELDS, ITEM_FIELDS, listed_ids, pack_candidates
from purerec.data.logs import PAGE_FIELDS
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.experiments.arms import Arm, Arms
from purerec.recommender.pipeline import Solved
from purerec.response import ItemLists
from purerec.runtime.arrays import Floats, Ints
from purerec.slates import Chances, Draw, draw_with_chances, slate_ids, user_uniforms

_FIELDS = {**ITEM_FIELDS, **ASSIGNMENT_FIELDS}
_FIRST, _LAST = ("slate_id", "user_id"), ("lift", "candidates")
LOG_SCHEMA = pl.Schema({name: _FIELDS[name] for name in (*_FIRST, *(n for n in _FIELDS if n not in _LAST), *_LAST)})


class SlateRecord(NamedTuple):
    """One slate of the log as plain values. For a few users, a frame would cost more than solving the policies."""

    about: dict[str, Any]  # the `ASSIGNMENT_FIELDS`
    items: list[dict[str, Any]]  # the `ITEM_FIELDS` that apply, by slot


@dataclass(frozen=True)
class ArmPolicy:
    """One arm's policies for all the users, whichever arm they are in."""

    arm: str
    share: float
    solved: Solved

    @cached_property
    def chances(self) -> Chances:
        return self.solved.chances()

    def draw(self, uniforms: Floats) -> Draw:
        """It finds the `chances` on the way."""
        solved, problems = self.solved, self.solved.problems
        drawn, vars(self)["chances"] = draw_with_chances(
            problems.offsets, solved.solution.policy, solved.worth, problems.limits, uniforms
        )
        return drawn


class Showable(NamedTuple):
    """(pairs,) Each user and item that some arm could show, by user and then item id."""

    user: Ints
    item_id: list[str]
    rows: list[Ints]  # each arm's candidates that it can show, rising
    places: list[Ints]  # and theirs here
    in_slot: Floats  # (pairs, k) the chances before the user's arm is drawn, the holdout aside
    anywhere: Floats

    @classmethod
    def of(cls, policies: list[ArmPolicy], arm: Ints | None = None) -> "Showable":
        """Given each user's `arm`, which is their policy's place, only that policy counts."""
        rows = [policy.chances.propensity.nonzero()[0] for policy in policies]
        if arm is not None:
            users = (policy.solved.shortlist.lists.user for policy in policies)
            rows = [
                kept[arm[user[kept]] == number] for number, (kept, user) in enumerate(zip(rows, users, strict=True))
            ]
        user, item_id, places = _union(policies, rows)
        everyone = sum(policy.share for policy in policies)
        in_slot = np.zeros((len(user), policies[0].chances.slot_propensity.shape[1]))
        for policy, kept, here in zip(policies, rows, places, strict=True):
            share = policy.share / everyone if arm is None else 1.0
            in_slot[here] += share * policy.chances.slot_propensity.take(kept, axis=0)
        in_slot = np.minimum(in_slot, 1)
        return cls(user, item_id, rows, places, in_slot, np.minimum(in_slot.sum(axis=1), 1))

    def places_of(self, arm: int, drawn: Draw) -> Ints:
        return self.places[arm][self.rows[arm].searchsorted(drawn.row)]

    def packed(self, policies: list[ArmPolicy], draws: list[Draw], arm: Ints) -> list[str]:
        """Each user's `candidates` field. `arm` (users,) is the policy that their slate is, or would be, drawn from."""
        count, arm_here = len(self.user), arm[self.user]
        slot, events, new = np.zeros(count, np.int64), np.empty(count, np.int64), np.empty(count, np.bool_)
        propensity, response = np.zeros(count), np.empty(count)
        # What describes a pair must not depend on the user's arm, so the first arm that could show it decides.
        for number in reversed(range(len(policies))):
            listed, rows, here = policies[number].solved.shortlist, self.rows[number], self.places[number]
            response[here], new[here] = listed.response[rows], ~listed.seen[rows]
            events[here] = listed.category_events[rows]
            if len(draws[number].row):
                propensity[here] += policies[number].chances.propensity[rows] * (arm_here[here] == number)
                slot[self.places_of(number, draws[number])] = draws[number].slot
        columns = {
            "slot": slot,
            "propensity": propensity.round(6),
            "pooled_propensity": self.anywhere.round(6),
            "log_slot": ((self.in_slot * _log_slots(self.in_slot.shape[1])).sum(axis=1) / self.anywhere).round(3),
            "response": response.round(7),
            "new": new,
            "category_events": events,
        }
        lists = {name: column.tolist() for name, column in columns.items()}
        offsets = self.user.searchsorted(np.arange(len(arm) + 1))
        return pack_candidates(lists | {"item_id": self.item_id}, offsets.tolist())


def _union(policies: list[ArmPolicy], rows: list[Ints]) -> tuple[Ints, list[str], list[Ints]]:
    """The distinct users and item ids among these rows of each arm, and the rows' places in them."""
    lists, catalogue = [policy.solved.shortlist.lists for policy in policies], policies[0].solved.catalogue
    items, named = [own.items[kept] for own, kept in zip(lists, rows, strict=True)], catalogue.listed_item_ids
    if any(policy.solved.catalogue is not catalogue for policy in policies):
        ids = [policy.solved.catalogue.item_ids.gather(own) for policy, own in zip(policies, items, strict=True)]
        distinct = pl.concat(ids).unique().sort()
        items, named = [distinct.search_sorted(own).to_numpy() for own in ids], partial(listed_ids, distinct)
    keys = [own.user[kept] << 32 | item for own, kept, item in zip(lists, rows, items, strict=True)]
    pairs = np.unique(np.concatenate(keys))
    return pairs >> 32, named(pairs & 0xFFFFFFFF), [pairs.searchsorted(own) for own in keys]


@cache
def _log_slots(k: int) -> Floats:
    return np.log(np.arange(1, k + 1))


@dataclass(frozen=True)
class Assignment:
    """One draw of an experiment. `fingerprint` stands for its arms and all their plans."""

    arms: Arms
    fingerprint: str
    seed: int | list[int]  # or one for each user
    time: datetime
    placements: Mapping[str, str]  # by arm
    horizon_days: float | None
    # A page's earlier blocks came from the user's own arm, so a later block's chances cannot be pooled over arms.
    given_arm: bool = False

    def log_rows(
        self,
        user_ids: pl.Series | list[str],
        policies: list[ArmPolicy],
        contexts: list[str | None] | None = None,
        unit_ids: Sequence[str] | None = None,
    ) -> "LogRows":
        """Each user's slate from their arm, in order, or one row with no item. `unit_ids` choose the arms."""
        ids = list(user_ids)
        arms = [self.arms.arm_of(unit_id) for unit_id in unit_ids or ids]
        seeds = self.seed if isinstance(self.seed, list) else [self.seed] * len(ids)
        numbers = {policy.arm: number for number, policy in enumerate(policies)}
        drawn_from = [numbers[self.arms.showing_arm_of(unit_id).name] for unit_id in unit_ids or ids]
        uniforms, slates = np.empty(len(ids)), []
        for user, (user_id, seed, arm) in enumerate(zip(ids, seeds, arms, strict=True)):
            # A holdout's slate has no contents, so its id owes nothing to the request.
            digests = None if arm.holdout else policies[numbers[arm.name]].solved.batch.request_digests
            slates += slate_ids(seed, self.fingerprint, [user_id], digests[user] if digests else "")
            uniforms[user] = user_uniforms(seed, [user_id])[0]
        draws = [
            _of_members(policy.draw(uniforms), [own == number for own in drawn_from])
            for number, policy in enumerate(policies)
        ]
        showable, treated = (
            Showable.of(policies, np.array(drawn_from) if self.given_arm else None),
            [not arm.holdout for arm in arms],
        )
        shown = [_of_members(drawn, treated) for drawn in draws]
        parts = [_shown_rows(number, policies, showable, own) for number, own in enumerate(shown) if len(own.user)]
        fields = self.user_fields(slates, ids, arms, contexts or [None] * len(ids))
        fields["candidates"] = showable.packed(policies, draws, np.array(drawn_from, np.int64))
        return LogRows(fields, parts, [(policy.solved, drawn) for policy, drawn in zip(policies, draws, strict=True)])

    def user_fields(
        self, slates: list[str], ids: list[str], arms: list[Arm], contexts: list[str | None]
    ) -> dict[str, list[Any]]:
        """The log's fields for each user's slate, except the candidates."""
        return {
            "slate_id": slates,
            "user_id": ids,
            "time": [self.time] * len(ids),
            "experiment": [self.arms.label] * len(ids),
            "arm": [arm.name for arm in arms],
            "arm_share": [arm.share for arm in arms],
            "holdout": [arm.holdout for arm in arms],
            "placement": [self.placements[arm.name] for arm in arms],
            "context": contexts,
            "horizon_days": [self.horizon_days] * len(ids),
        }


@dataclass(frozen=True)
class LogRows:
    of_users: dict[str, list[Any]]  # the assignments' fields, and any of a page's
    parts: list[dict[str, Any]]  # each arm's shown items, with `user` for the position in `of_users`
    draws: list[tuple[Solved, Draw]]  # each arm's, with those that users who are held out would have had

    def drawn_items(self, catalogue: Catalogue) -> ItemLists:
        """Each user's, as rows of this catalogue."""
        users, items = [], []
        for solved, drawn in self.draws:
            rows = solved.shortlist.lists.items[drawn.row].astype(np.int64)
            rows = rows if solved.catalogue is catalogue else catalogue.item_rows(solved.item_ids(drawn.row))
            users.append(drawn.user[rows >= 0])
            items.append(rows[rows >= 0])
        return ItemLists.from_pairs(np.concatenate(users), np.concatenate(items), len(self.of_users["user_id"]))

    def frame(self) -> pl.DataFrame:
        none_shown = pl.DataFrame(schema={"user": pl.Int64, **ITEM_FIELDS})
        shown = pl.concat([none_shown, *map(pl.DataFrame, self.parts)], how="diagonal_relaxed")
        of_page = {name: kind for name, kind in PAGE_FIELDS.items() if name in self.of_users}
        users = pl.DataFrame(self.of_users, {**ASSIGNMENT_FIELDS, **of_page}).with_columns(user=pl.int_range(pl.len()))
        rows = users.join(shown, on="user", how="left", maintain_order="left_right")
        rows = rows.with_columns(pl.when(pl.col("user").is_first_distinct()).then("candidates"))
        return rows.select(*LOG_SCHEMA, *of_page).cast(LOG_SCHEMA)

    def records(self) -> list[SlateRecord]:
        slates = [SlateRecord(about, []) for about in _rows_of(self.of_users)]
        for part in self.parts:
            lists = {name: _as_list(part[name]) for name in ITEM_FIELDS if name in part}
            for user, item in zip(part["user"].tolist(), _rows_of(lists), strict=True):
                slates[user].items.append(item)
        return slates


def _rows_of(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _as_list(column: np.ndarray | list[Any]) -> list[Any]:
    return column if isinstance(column, list) else column.tolist()


def _of_members(drawn: Draw, members: list[bool]) -> Draw:
    if all(members):
        return drawn
    kept = np.array(members)[drawn.user] if any(members) else slice(0)
    return Draw._make(column[kept] for column in drawn)


def _shown_rows(arm: int, policies: list[ArmPolicy], showable: Showable, drawn: Draw) -> dict[str, Any]:
    own, pairs = policies[arm], showable.places_of(arm, drawn)
    pooled = {
        "pooled_propensity": showable.anywhere[pairs],
        "pooled_slot_propensity": showable.in_slot[pairs, drawn.slot - 1],
    }
    shown = own.solved.shown(drawn, as_list=True)
    if own.solved.variants:  # The log's candidates name products, except that a shown one has the id that was shown.
        for pair, item_id in zip(pairs.tolist(), shown["item_id"], strict=True):
            showable.item_id[pair] = item_id
    return {"user": drawn.user, **shown, **pooled}
