"""Training examples: features as they stood at a snapshot, labelled by the horizon that followed it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from purerec.response.features.table import FEATURES, ROW
from purerec.response.heads.examples import Examples
from purerec.response.histories import Histories, ItemLists, Outcomes
from purerec.response.responder import Signal
from purerec.response.retrieval.pools import CandidatePool, build_pools, standard_pools
from purerec.response.search import Candidates, RepeatFilter, Search, find_candidates
from purerec.response.snapshot import Snapshot
from purerec.response.user_states import UserStates, states_of, with_events
from purerec.runtime.arrays import Ints

_BATCH = 256
_MAX_USERS, _ENOUGH_POSITIVES = 20_000, 25_000
_NEGATIVES_PER_POSITIVE, _NEGATIVES_ALWAYS_KEPT = 4, 2_000
_VALUE_POWER, _VALUE_RANGE = 0.5, (-1.0, 5.0)
_RANDOM_ITEMS = 4
_ANONYMISED_SHARE = 0.25
_ANONYMISED_EVENTS = (0, 1, 2, 3, 5, 10, 20)


@dataclass(frozen=True)
class Window:
    """A snapshot and what followed it."""

    snapshot: Snapshot
    outcomes: Outcomes
    later: Histories  # the same horizon's responses, in order
    signal: Signal
    rng: np.random.Generator

    def activity_examples(self) -> Examples:
        known = np.flatnonzero(np.diff(self.snapshot.histories.offsets))
        users = self.rng.permutation(known)[:_MAX_USERS]
        features = self._describe(states_of(self.snapshot, users), ItemLists.empty(len(users))).user_features
        return Examples(features, np.isin(users, self.outcomes.user), np.ones(len(users)))

    def engagement_examples(self) -> list[Examples]:
        if self.signal.per_impression:
            return self._logged_examples(self.outcomes, self.outcomes.clicks, self.outcomes.unclicked)
        return self._candidate_examples()

    def conversion_examples(self) -> list[Examples]:
        engaged = self.outcomes.where(self.outcomes.clicks > 0)
        return self._logged_examples(engaged, engaged.purchased, ~engaged.purchased)

    def _candidate_examples(self) -> list[Examples]:
        """Candidates as a plan finds them, and some others, since rules and callers may ask about any item."""
        snapshot, history_items = self.snapshot, self.snapshot.histories.item
        known = snapshot.item_known
        pools = build_pools(
            snapshot, [*standard_pools(snapshot, known), CandidatePool(known.astype(np.float32), quota=16)]
        )
        sources = [items for items in (np.flatnonzero(known), history_items) if len(items)] or [np.zeros(1, np.int32)]
        parts = [Examples.empty(len(FEATURES))]
        for users, states, outcomes in self._user_batches(self.outcomes, with_newcomers=True):
            others = np.hstack([self.rng.choice(items, (len(users), _RANDOM_ITEMS)) for items in sources])
            included = ItemLists(np.arange(len(users) + 1) * others.shape[1], others.ravel().astype(np.int32))
            search = Search(pools, int(self.signal.repeat_filter), included, snapshot.rejected.of_users(users))
            candidates = find_candidates(snapshot, states, search)
            label = outcomes.rows(users, candidates.lists) >= 0
            parts.append(self._balanced(Examples(candidates.features[:, : len(label)], label, np.ones(len(label)))))
            if sum(part.label.sum() for part in parts) >= _ENOUGH_POSITIVES:
                break
        return parts

    def _logged_examples(self, outcomes: Outcomes, successes: np.ndarray, failures: np.ndarray) -> list[Examples]:
        """Each pair that the log holds gives a positive and a negative example, weighted by how often each occurred."""
        parts = [Examples.empty(len(FEATURES))]
        for users, states, _ in self._user_batches(outcomes):
            candidates = self._describe(states, outcomes.lists(users, self.rng))
            rows = outcomes.rows(users, candidates.lists)
            weight = np.concatenate((successes[rows], failures[rows])).astype(np.float64)
            kept = np.flatnonzero(weight)
            features = np.take(candidates.features, kept % len(rows), axis=1)
            parts.append(self._balanced(Examples(features, kept < len(rows), weight[kept])))
            if sum(part.label.sum() for part in parts) >= _ENOUGH_POSITIVES:
                break
        return parts

    def _describe(self, states: UserStates, lists: ItemLists) -> Candidates:
        search = Search(
            build_pools(self.snapshot, []), int(RepeatFilter.NOTHING), lists, ItemLists.empty(len(states.starts))
        )
        return find_candidates(self.snapshot, states, search)

    def _balanced(self, examples: Examples) -> Examples:
        """Thin out the negatives. An error costs in proportion to the item's value, so dear items weigh more."""
        worth = np.exp(_VALUE_POWER * np.clip(examples.features[ROW.item_value], *_VALUE_RANGE), dtype=np.float64)
        wanted = _NEGATIVES_PER_POSITIVE * examples.label.sum() + _NEGATIVES_ALWAYS_KEPT
        rate = np.minimum(wanted * worth / (worth[~examples.label].sum() or 1), 1)
        weighted = replace(examples, weight=examples.weight * worth)
        return weighted.thinned(np.where(examples.label, 1.0, rate), self.rng)

    def _user_batches(
        self, outcomes: Outcomes, with_newcomers: bool = False
    ) -> Iterator[tuple[Ints, UserStates, Outcomes]]:
        """The users with outcomes, in random batches. Some are repeated as anonymous users with a few events."""
        everyone = self.rng.permutation(np.unique(outcomes.user))[:_MAX_USERS]
        for start in range(0, len(everyone), _BATCH):
            users = everyone[start : start + _BATCH]
            states = states_of(self.snapshot, users)
            yield users, states, outcomes
            anonymised = users[: int(np.ceil(len(users) * _ANONYMISED_SHARE))]
            yield anonymised, self._anonymous(self._few_events(anonymised)), outcomes
            if with_newcomers:
                yield from self._newcomers_midway(np.sort(users[states.cold]))

    def _newcomers_midway(self, newcomers: Ints) -> Iterator[tuple[Ints, UserStates, Outcomes]]:
        """Users with no past, after their first few events. Where visitors never return, only these have a history."""
        later = self.later
        users = newcomers[np.diff(later.offsets)[newcomers] > 1]
        if not len(users):
            return
        starts, stops = later.offsets[users], later.offsets[users + 1]
        cuts = self.rng.integers(starts + 1, np.minimum(stops, starts + 1 + max(_ANONYMISED_EVENTS)))
        given, rest = (np.concatenate(list(map(np.arange, *ends))) for ends in ((starts, cuts), (cuts, stops)))
        offsets = np.append(0, np.cumsum(cuts - starts))
        fresh = Histories(offsets, later.item[given], np.zeros(len(given), np.float32), later.kind[given])
        events = pl.DataFrame({"user": users.repeat(stops - cuts), "item": later.item[rest], "kind": later.kind[rest]})
        yield users, self._anonymous(fresh), Outcomes.of(events)

    def _anonymous(self, fresh: Histories) -> UserStates:
        return with_events(self.snapshot, states_of(self.snapshot, np.full(len(fresh.offsets) - 1, -1)), fresh)

    def _few_events(self, users: Ints) -> Histories:
        """A few of each user's latest events, drawn at random."""
        histories = self.snapshot.histories
        picks = []
        for user in users:
            rows = np.arange(histories.offsets[user], histories.offsets[user + 1])[-2 * max(_ANONYMISED_EVENTS) :]
            picks.append(np.sort(self.rng.permutation(rows)[: self.rng.choice(_ANONYMISED_EVENTS)]))
        rows, sizes = np.concatenate(picks), [len(pick) for pick in picks]
        # Callers often give items with no times.
        timed = np.repeat(self.rng.random(len(users)) < 0.5, sizes)
        return Histories(
            np.cumsum([0, *sizes]), histories.item[rows], histories.time[rows] * timed, histories.kind[rows]
        )
