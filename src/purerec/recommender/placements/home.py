"""What a user will want in the coming weeks: for the home page and for e-mail."""

import numpy as np

from purerec.data import Kind
from purerec.recommender.placements.base import Placement, Users
from purerec.response import (
    ROW,
    FeatureGroup,
    Histories,
    RepeatFilter,
    Scores,
    Search,
    UserStates,
    feature_rows,
    find_candidates,
    with_events,
    without_prompted,
)
from purerec.runtime.arrays import Floats, Floats32

_DRIVERS = {"bought_before": FeatureGroup.HISTORY, "like_their_items": FeatureGroup.TASTE, "popular": FeatureGroup.ITEM}


class Home(Placement):
    name = "home"
    title = "Home page"
    assumes_lift = True

    @property
    def unsupported(self) -> str | None:
        return None

    @property
    def meaning(self) -> str:
        model = self.model
        if model.per_impression:
            return f"the chance of {'a click and a purchase' if model.funnel else 'a click'} per impression"
        event = "a purchase" if model.funnel else "an event"
        if model.horizon is None:
            return f"the chance of {event} in a further seventh of the log, which has no usable times"
        return f"the chance of {event} within {str(model.horizon).removesuffix(', 0:00:00')}"

    def score(self, users: Users, search: Search, k: int) -> Scores:
        model, states, prompted = self.model, self._with_views(users), None
        if search.among is not None:
            search = Search(model.no_pools, search.repeat_filter, search.among, search.excluded)
        if model.snapshot.prompted:
            repeat_filter = RepeatFilter(search.repeat_filter)
            states, prompted, barred = without_prompted(model.snapshot, states, users.rows, repeat_filter)
            search = search._replace(excluded=search.excluded.joined(barred))
        found = find_candidates(model.snapshot, states, search)
        seen, category_events = found.feature(ROW.seen) > 0, np.rint(np.expm1(found.feature(ROW.category_events)))
        if prompted and len(prompted.items):
            seen |= found.lists.among(prompted)
        stages, visits = model.responder.probabilities(states, found), np.rint(np.exp(found.feature(ROW.visits)))
        return Scores(found.lists, stages, seen, category_events, found.features, visits)

    def vectors(self, users: Users) -> Floats32:
        return self._with_views(users).vectors

    @property
    def drivers(self) -> dict[str, list[int]]:
        return {name: feature_rows(group) for name, group in _DRIVERS.items()}

    def logit(self, features: Floats32) -> Floats:
        logits = [stage.head.logit(features, features.shape[1]) for stage in self.model.responder.heads.stages]
        return np.sum(logits, axis=0, dtype=np.float64)

    def as_new(self, features: Floats32) -> Floats32:
        features = features.copy()
        features[feature_rows(FeatureGroup.HISTORY)] = 0
        return features

    def _with_views(self, users: Users) -> UserStates:
        """Here a context counts as the user's latest views."""
        if not (size := len(users.context.items)):
            return users.states
        views = Histories(*users.context, np.zeros(size, np.float32), np.full(size, Kind.CLICK, np.uint8))
        return with_events(self.model.snapshot, users.states, views)
