"""The users and candidates of the experiments, and what they did in the held-out period."""

from dataclasses import dataclass

import numpy as np

from purerec.paper.published import CANDIDATES, TABLE1_USERS
from purerec.response import Histories, ItemLists, Outcomes
from purerec.runtime.arrays import Flags, Ints
from purerec.runtime.errors import InputError

_DRAWS = 50 * CANDIDATES
_LEAST_CANDIDATES = 5


@dataclass(frozen=True)
class Panel:
    users: Ints  # in random order, so the first few are a sample too
    candidates: ItemLists
    chosen: Flags  # for each candidate: whether its user chose it in the held-out period
    outcome: str  # "purchases", or "responses" in a log that has none

    def rows(self, member: int) -> slice:
        return slice(*self.candidates.offsets[member : member + 2])


def draw_panel(histories: Histories, later: Outcomes, repeats: bool, rng: np.random.Generator) -> Panel:
    """Candidates are the items of randomly drawn events. Drawn evenly from a catalogue, hardly any would be bought."""
    users, lists = [], []
    for user in rng.permutation(np.flatnonzero(np.diff(histories.offsets)))[:TABLE1_USERS]:
        drawn = rng.choice(histories.item, _DRAWS)
        if not repeats:
            drawn = drawn[~np.isin(drawn, histories.item[histories.offsets[user] : histories.offsets[user + 1]])]
        items = drawn[np.sort(np.unique(drawn, return_index=True)[1])[:CANDIDATES]]
        if len(items) >= _LEAST_CANDIDATES:
            users.append(user)
            lists.append(items)
    if not users:
        raise InputError(
            f"The log is too small for the experiments: before its last period, no user has both a response and "
            f"{_LEAST_CANDIDATES} items that could be shown. Use a longer log, or none for Complete Journey."
        )
    candidates = ItemLists(np.cumsum([0, *map(len, lists)]), np.concatenate(lists))
    buys = bool(later.purchased.any())
    chosen = later.where(later.purchased if buys else later.clicks > 0).rows(np.array(users), candidates) >= 0
    return Panel(np.array(users), candidates, chosen, "purchases" if buys else "responses")
