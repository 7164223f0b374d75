"""A batch of users' optimal policies, and the tables that are read off them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from purerec.data import ids_at
from purerec.policy import BatchLimits
from purerec.policy.batch import BatchSolution, ProblemBatch
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.lift import LiftPredictor
from purerec.recommender.pipeline.products import VariantScope
from purerec.recommender.pipeline.shortlist import Shortlist, pairs_of
from purerec.recommender.queries import Batch
from purerec.runtime.arrays import Floats, Ints
from purerec.slates import Chances, Draw, chances, draw, draw_with_chances, slate_id, user_uniforms

_BLANK = pl.Series([None], dtype=pl.Float64)


@dataclass(frozen=True)
class Solved:
    batch: Batch
    shortlist: Shortlist
    limits: BatchLimits
    make_problems: Callable[[], ProblemBatch]
    solution: BatchSolution
    catalogue: Catalogue
    fingerprint: str  # the plan's
    lift: LiftPredictor | None
    log_slot: float  # the mean over a slate
    variants: VariantScope | None = None

    @cached_property
    def problems(self) -> ProblemBatch:
        """At influence 0 the solver does without the users' beliefs, so they are found only on demand."""
        return self.make_problems()

    @property
    def offsets(self) -> Ints:
        return self.shortlist.lists.offsets

    @property
    def worth(self) -> Floats:
        """The utilities with their boosts, by which a slate is ordered."""
        return self.solution.utility + self.shortlist.boost

    def chances(self) -> Chances:
        return chances(self.offsets, self.solution.policy, self.worth, self.limits)

    def draw(self, seed: int) -> Draw:
        uniforms = user_uniforms(seed, self.batch.user_ids.to_list())
        return draw(self.offsets, self.solution.policy, self.worth, self.limits, uniforms)

    def draw_with_chances(self, uniforms: Floats) -> tuple[Draw, Chances]:
        return draw_with_chances(self.offsets, self.solution.policy, self.worth, self.limits, uniforms)

    def slate_ids(self, seed: int) -> list[str]:
        user_ids = self.batch.user_ids.to_list()
        pairs = zip(user_ids, self.batch.request_digests or [""] * len(user_ids), strict=True)
        return [slate_id(seed, self.fingerprint, user_id, digest) for user_id, digest in pairs]

    def slates(self, seed: int) -> pl.DataFrame:
        drawn = self.draw(seed)
        slates = ids_at(pl.Series(self.slate_ids(seed), dtype=pl.String), drawn.user)
        columns = {"slate_id": slates, "user_id": ids_at(self.batch.user_ids, drawn.user), **self.shown(drawn)}
        return pl.DataFrame(columns if self.lift else columns | {"lift": self.lifts(drawn.row, 0.0)})

    def shown(self, drawn: Draw, as_list: bool = False) -> dict[str, np.ndarray | pl.Series | list[str]]:
        """The slate columns after the two ids, with `lift` only once it is measured. A list of ids is the cheaper."""
        lift = {"lift": self.lifts(drawn.row, np.log(drawn.slot))} if self.lift else {}
        return {
            "slot": drawn.slot,
            "item_id": self.catalogue.table.index.ids(self.table_rows(drawn.row))
            if as_list
            else self.item_ids(drawn.row),
            "propensity": drawn.propensity,
            "slot_propensity": drawn.slot_propensity,
            **self._predictions(drawn.row),
            "cold": self.batch.cold[drawn.user],
            **lift,
        }

    def policies(self) -> pl.DataFrame:
        user = self.shortlist.lists.user
        rows = np.lexsort((-self.solution.utility, -self.solution.policy, user))
        return pl.DataFrame(
            {
                "user_id": self.batch.user_ids.gather(user[rows]),
                "item_id": self.item_ids(rows),
                "probability": self.solution.policy[rows],
                "propensity": self.chances().propensity[rows],
                **self._predictions(rows),
                "counted_value": self.shortlist.counted_value[rows],
                "prior_utility": self.solution.prior[rows],
                "utility": self.solution.utility[rows],
                "lift": self.lifts(rows, self.log_slot),
            }
        )

    def slot_probabilities(self) -> pl.DataFrame:
        table = self.chances().slot_propensity
        rows, slots = np.nonzero(table)
        return pl.DataFrame(
            {
                "user_id": self.batch.user_ids.gather(self.shortlist.lists.user[rows]),
                "item_id": self.item_ids(rows),
                "slot": slots + 1,
                "slot_propensity": table[rows, slots],
            }
        )

    def lifts(self, rows: Ints, log_slot: Floats | float) -> Floats | pl.Series:
        """Blank until measured."""
        if self.lift is None:
            return _BLANK.new_from_index(0, len(rows))
        return self.lift.claimed(pairs_of(self.shortlist, log_slot, rows))

    def added(self) -> tuple[float, Floats]:
        """The value that all these users' slates are expected to add, and its slopes for `LiftPredictor.error_of`."""
        assert self.lift
        table = self.chances().slot_propensity
        rows, slots = np.nonzero(table)
        pairs, weights = (
            pairs_of(self.shortlist, np.log(slots + 1), rows),
            table[rows, slots] * self.shortlist.value[rows],
        )
        return float(weights @ self.lift.claimed(pairs)), self.lift.slopes(pairs, weights)

    def table_rows(self, rows: Ints) -> np.ndarray:
        """For some candidates, the row of the catalogue's table that each one's user would be shown."""
        offsets, items = self.shortlist.lists
        if self.variants is None:
            return items[rows]
        return self.variants.pick(self.batch, offsets[1:].searchsorted(rows, "right"), items[rows])

    def item_ids(self, rows: Ints) -> pl.Series:
        return ids_at(self.catalogue.table.ids, self.table_rows(rows))

    def _predictions(self, rows: Ints) -> dict[str, Floats]:
        return {"response": self.shortlist.response[rows], "value": self.shortlist.value[rows]}
