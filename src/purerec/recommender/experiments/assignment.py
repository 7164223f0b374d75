"""From every arm's policies for some users to the rows of the slate log."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from purerec.data import ASSIGNMENT_FIELDS, ITEM_FIELDS
from purerec.policy.batch import posterior_batch
from purerec.recommender.experiments.arms import Arms
from purerec.recommender.pipeline import Solved
from purerec.runtime.arrays import Flags, Floats, Ints
from purerec.slates import Chances, Draw, slate_ids

_IDS = {name: ASSIGNMENT_FIELDS[name] for name in ("slate_id", "user_id")}
LOG_SCHEMA = pl.Schema({**_IDS, **ITEM_FIELDS, **ASSIGNMENT_FIELDS})

# The slate log as plain lists. For one user, making a frame would cost more than solving the policy.
Columns = dict[str, list[Any]]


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

    def find(self, other: "ArmPolicy", rows: Ints) -> tuple[Flags, Ints]:
        """Which of `other`'s candidate `rows` are candidates here too, and their rows here."""
        if other.solved.shortlist is self.solved.shortlist:
            return np.ones(len(rows), np.bool_), rows
        here, there = self._pairs(slice(None)).with_row_index("row"), other._pairs(rows)
        found = there.join(here, on=["user", "item_id"], how="left", maintain_order="left")["row"]
        return found.is_not_null().to_numpy(), found.drop_nulls().to_numpy()

    def _pairs(self, rows: Ints | slice) -> pl.DataFrame:
        lists = self.solved.shortlist.lists
        return pl.DataFrame({"user": lists.user[rows], "item_id": self.solved.item_ids.gather(lists.items[rows])})


@dataclass(frozen=True)
class Assignment:
    """One draw of an experiment. `fingerprint` stands for its arms and all their plans."""

    arms: Arms
    fingerprint: str
    seed: int
    time: datetime
    placements: Mapping[str, str]  # by arm
    horizon_days: float | None

    def log_rows(
        self, user_ids: pl.Series, policies: list[ArmPolicy], contexts: list[str | None] | None = None
    ) -> "LogRows":
        """Each user's slate from their arm, in order, or one row with no item."""
        ids = user_ids.to_list()
        arms = [self.arms.arm_of(user_id) for user_id in ids]
        names = np.array([arm.name for arm in arms], dtype=object)
        # A holdout's slate has no contents, so its id owes nothing to the request.
        slates = np.array(slate_ids(self.seed, self.fingerprint, ids), dtype=object)
        parts = []
        for policy in policies:
            if (members := names == policy.arm).any():
                slates[members] = np.array(policy.solved.slate_ids(self.seed), dtype=object)[members]
                parts.append(_shown_rows(policy, policies, members, self.seed))
        of_users: Columns = {
            "slate_id": slates.tolist(),
            "user_id": ids,
            "time": [self.time] * len(ids),
            "experiment": [self.arms.label] * len(ids),
            "arm": names.tolist(),
            "arm_share": [arm.share for arm in arms],
            "holdout": [arm.holdout for arm in arms],
            "placement": [self.placements[arm.name] for arm in arms],
            "context": contexts or [None] * len(ids),
            "horizon_days": [self.horizon_days] * len(ids),
        }
        return LogRows(of_users, parts)


@dataclass(frozen=True)
class LogRows:
    """of_users: the assignments' fields. parts: each arm's shown items, with `user` for the position in `of_users`."""

    of_users: Columns
    parts: list[dict[str, Any]]

    def frame(self) -> pl.DataFrame:
        none_shown = pl.DataFrame(schema={"user": pl.Int64, **ITEM_FIELDS})
        shown = pl.concat([none_shown, *map(pl.DataFrame, self.parts)], how="diagonal_relaxed")
        users = pl.DataFrame(self.of_users, ASSIGNMENT_FIELDS).with_columns(user=pl.int_range(pl.len()))
        rows = users.join(shown, on="user", how="left", maintain_order="left_right")
        return rows.select(LOG_SCHEMA.names()).cast(LOG_SCHEMA)

    def of_one_user(self) -> Columns:
        shown = self.parts[0] if self.parts and len(self.parts[0]["user"]) else {}
        rows = len(shown["user"]) if shown else 1
        columns: Columns = {name: [None] * rows for name in LOG_SCHEMA}
        columns |= {name: values * rows for name, values in self.of_users.items()}
        return columns | {name: _as_list(shown[name]) for name in ITEM_FIELDS if name in shown}


def _as_list(column: pl.Series | np.ndarray) -> list[Any]:
    return column.to_list() if isinstance(column, pl.Series) else column.tolist()


def _shown_rows(own: ArmPolicy, policies: list[ArmPolicy], members: Flags, seed: int) -> dict[str, Any]:
    everyone = own.solved.draw(seed)
    drawn = Draw._make(column[members[everyone.user]] for column in everyone)
    if len(policies) == 1:
        pooled = {"pooled_propensity": drawn.propensity, "pooled_slot_propensity": drawn.slot_propensity}
    else:
        pooled = _pooled(own, policies, drawn.row, drawn.slot)
    contrasted = [other for other in policies if other.contrasted]
    contrasts = _contrasts(own, contrasted, drawn.row) if own.contrasted else {}
    return {"user": drawn.user, **own.solved.shown(drawn), **pooled, **contrasts}


def _pooled(own: ArmPolicy, policies: list[ArmPolicy], rows: Ints, slots: Ints) -> dict[str, Floats]:
    """The chances of showing these items to these users before their arms were drawn, the holdout aside."""
    anywhere, in_slot = np.zeros((2, len(rows)))
    everyone = sum(policy.share for policy in policies)
    for policy in policies:
        found, there = policy.find(own, rows)
        anywhere[found] += policy.share / everyone * policy.chances.propensity[there]
        in_slot[found] += policy.share / everyone * policy.chances.slot_propensity[there, slots[found] - 1]
    return {"pooled_propensity": np.minimum(anywhere, 1), "pooled_slot_propensity": np.minimum(in_slot, 1)}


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
