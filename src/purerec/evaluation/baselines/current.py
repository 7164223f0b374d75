"""The slates that a shop shows today, from a file."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from purerec.data import EVENT_NAMES, ITEM_NAMES, Choices, Dataset, Roles, Source, as_ids, read_table
from purerec.evaluation.baselines.ranking import ItemScores, SlateQueries
from purerec.metrics import ShownItems
from purerec.recommender import FittedModel
from purerec.runtime.errors import InputError

CURRENT = "current slates"
_MAX_SHARED = 1_000  # items of the slate for everyone, which may be a whole ranked catalogue
_NAMES = {
    "user": EVENT_NAMES["user"],
    "item": (
        *EVENT_NAMES["item"],
        "recommended_item* recommended_product* recommended_sku recommendation",
        *ITEM_NAMES["item"],
    ),
    "position": ("position slot pos rank", "ranking slot_id position_id sort_order"),
    "score": ("score", "relevance prediction probability"),
}


@dataclass(frozen=True)
class CurrentSlates:
    """`rows` has `item_id`, a `score` that falls down each slate, and `user_id`, which is null in the slate for all
    the users who have none of their own."""

    rows: pl.DataFrame

    @classmethod
    def read(cls, source: Source, columns: Choices, dataset: Dataset) -> "CurrentSlates":
        """Slates are in the order of their positions, or else of their falling scores, or else of their rows."""
        table = read_table(source, Roles(_NAMES, ("item",), columns, prefix="baseline."), what="baseline")
        table = table.skip(table.blank("item"), "no item")
        order = next((role for role in ("position", "score") if role in table), None)
        if order:
            table.require(order, table.blank(order), "is blank", "Fill it in, or delete those rows.")
        score = -pl.int_range(len(table), eager=True) if order is None else table.numbers(order)
        rows = pl.DataFrame(
            {"score": -score if order == "position" else score, "user_id": None},
            {"score": pl.Float64, "user_id": pl.String},
        )
        for role, known in (("item", dataset.items["item_id"]), ("user", dataset.users["user_id"])):
            ids = table.ids(role) if role in table else rows["user_id"]
            spelt = ids.drop_nulls().unique(maintain_order=True)
            matched = as_ids(spelt, known)
            if (role == "item" or len(spelt)) and not matched.is_in(known.implode()).any():
                example = f", such as {spelt[0]!r}, against {known[0]!r}" if len(spelt) else ""
                raise InputError(
                    f"{table.name} has no {role} of the log{example}. Give it a row for each slot, with the log's ids."
                )
            rows = rows.with_columns(ids.replace(spelt, matched).alias(f"{role}_id"))
        if "user" not in table:
            remedy = "If the slates are personal, name their users with --column baseline.user=NAME."
            table.require(
                "item", rows["item_id"].is_duplicated(), "repeats an item in the one slate for everyone", remedy
            )
        return cls(rows)

    def slates(
        self, model: FittedModel, user_ids: pl.Series, queries: SlateQueries, otherwise: ShownItems
    ) -> ShownItems:
        """Each user's first k items that any policy may show. A user whom the file leaves out gets `otherwise`."""
        rows = self.rows.with_columns(item=model.catalogue.item_rows(self.rows["item_id"]), tie=-pl.int_range(pl.len()))
        users, listed = user_ids.to_frame("user_id").with_row_index("user"), self.listed(user_ids)
        shared = users.filter(~listed).join(
            rows.filter(pl.col("user_id").is_null()).top_k(_MAX_SHARED, by="score"), how="cross"
        )
        given = pl.concat(
            part.select("user", "item", "score", "tie") for part in (users.join(rows, on="user_id"), shared)
        )
        user, item, score, tie = (column.to_numpy() for column in given.filter(pl.col("item") >= 0))
        own = queries.best(ItemScores(user.astype(np.int64), item, score), tie)
        if self.rows["user_id"].has_nulls():
            return own
        kept = ~listed.to_numpy()[otherwise.user]
        return ShownItems(*(np.append(ours, theirs[kept]) for ours, theirs in zip(own, otherwise, strict=True)))

    def listed(self, user_ids: pl.Series) -> pl.Series:
        return user_ids.is_in(self.rows["user_id"].drop_nulls().implode())

    def describe(self, model: FittedModel, user_ids: pl.Series, slots: float, k: int) -> str:
        """`slots` is how many the scored users' slates filled in all."""
        text = "The current slates are judged as if they were made before the split. Later ones know the answers."
        if (lacking := len(user_ids) - int(self.listed(user_ids).sum())) and not self.rows["user_id"].has_nulls():
            text += f" {lacking:,} of the {len(user_ids):,} users scored have none, and get popularity's."
        item_ids = self.rows["item_id"].unique(maintain_order=True)
        if len(unknown := item_ids.filter(model.catalogue.item_rows(item_ids) < 0)):
            text += f" {len(unknown):,} of their items, such as {unknown[0]!r}, were unknown before the split."
        if slots < 0.995 * k * len(user_ids):
            text += (
                f" Without the items that no policy may show, they fill {slots / len(user_ids):.1f} of the {k} "
                "slots on average. For slates of equal length, lower --k."
            )
        return text
