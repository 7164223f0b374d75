"""From every arm's policies for some users to the rows of the slate log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from purerec.data import ASSIGNMENT_FIELDS, ITEM_FIELDS
from purerec.data.logs import PAGE_FIELDS
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.experiments.arms import Arm, Arms
from purerec.recommender.experiments.showable import ArmDraw, Showable
from purerec.recommender.pipeline import Solved
from purerec.response import ItemLists
from purerec.runtime.arrays import Ints
from purerec.slates import Draw, slate_id, user_uniforms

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
        ids = user_ids if isinstance(user_ids, list) else user_ids.to_list()
        arms = [self.arms.arm_of(unit_id) for unit_id in unit_ids or ids]
        seeds = self.seed if isinstance(self.seed, list) else [self.seed] * len(ids)
        numbers = {policy.arm: number for number, policy in enumerate(policies)}
        drawn_from = [
            numbers[(self.arms.showing_arm_of(unit_id) if arm.holdout else arm).name]
            for unit_id, arm in zip(unit_ids or ids, arms, strict=True)
        ]
        slates = []
        for user, (user_id, seed, arm) in enumerate(zip(ids, seeds, arms, strict=True)):
            # A holdout's slate has no contents, so its id owes nothing to the request.
            digests = None if arm.holdout else policies[numbers[arm.name]].solved.batch.request_digests
            slates.append(slate_id(seed, self.fingerprint, user_id, digests[user] if digests else ""))
        uniforms, draws = user_uniforms(self.seed, ids), []
        for number, policy in enumerate(policies):
            drawn, chances = policy.solved.draw_with_chances(uniforms)
            drawn = _of_members(drawn, [own == number for own in drawn_from])
            draws.append(ArmDraw(policy.share, policy.solved, chances, drawn))
        showable, treated = Showable.of(draws, np.array(drawn_from), self.given_arm), [not arm.holdout for arm in arms]
        shown = [_of_members(own.drawn, treated) for own in draws]
        parts = [
            _shown_rows(draws[number].solved, drawn, showable, showable.places[number][drawn.row])
            for number, drawn in enumerate(shown)
            if len(drawn.user)
        ]
        fields = self.user_fields(slates, ids, arms, contexts or [None] * len(ids))
        fields["candidates"] = showable.packed(len(ids))
        return LogRows(fields, parts, draws)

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
    draws: list[ArmDraw]

    def drawn_items(self, catalogue: Catalogue) -> ItemLists:
        """Each user's, as rows of this catalogue."""
        users, lists = len(self.of_users["user_id"]), []
        for _, solved, _, drawn in self.draws:
            if solved.catalogue is catalogue:
                lists.append(ItemLists.from_pairs(drawn.user, solved.shortlist.lists.items[drawn.row], users))
            else:
                rows = catalogue.item_rows(solved.item_ids(drawn.row))
                lists.append(ItemLists.from_pairs(drawn.user[rows >= 0], rows[rows >= 0], users))
        return reduce(ItemLists.joined, lists)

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
    return list(map(dict, map(zip, repeat(columns), zip(*columns.values(), strict=True))))


def _as_list(column: np.ndarray | list[Any]) -> list[Any]:
    return column if isinstance(column, list) else column.tolist()


def _of_members(drawn: Draw, members: list[bool]) -> Draw:
    if all(members):
        return drawn
    kept = np.array(members)[drawn.user] if any(members) else slice(0)
    return Draw._make(column[kept] for column in drawn)


def _shown_rows(solved: Solved, drawn: Draw, showable: Showable, pairs: Ints) -> dict[str, Any]:
    pooled = {
        "pooled_propensity": showable.anywhere[pairs],
        "pooled_slot_propensity": showable.in_slot[pairs, drawn.slot - 1],
    }
    shown = solved.shown(drawn, as_list=True)
    if solved.variants:  # The log's candidates name products, except that a shown one has the id that was shown.
        for pair, item_id in zip(pairs.tolist(), shown["item_id"], strict=True):
            showable.item_id[pair] = item_id
    return {"user": drawn.user, **shown, **pooled}
