"""The best policy for fixed scores: top-k under the rules."""

import numpy as np

from purerec.policy.constraints.capped_simplex import MASS_ERROR, category_masses, dot, fill_categories
from purerec.policy.constraints.limits import Limits
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import inner, kernel, leaf


@inner
def _cheapest_swap(scores: Floats, limits: Limits, policy: Floats, masses: Floats) -> tuple[int, int]:
    """The rows of the new item to raise and the old item to lower that lose least score; -1 where there are none."""
    weakest_in = np.empty(limits.categories + 1, np.int64)
    weakest_in[:] = -1
    weakest = -1
    for row in range(scores.size):
        pinned = limits.pinned.size > 0 and limits.pinned[row] > 0
        if limits.new[row] == 0.0 and policy[row] > limits.floor + MASS_ERROR and not pinned:
            code = limits.category[row] if limits.categories else -1
            if weakest_in[code] < 0 or scores[row] <= scores[weakest_in[code]]:
                weakest_in[code] = row
            if weakest < 0 or scores[row] <= scores[weakest]:
                weakest = row
    raised, lowered, best = -1, -1, -np.inf
    for row in range(scores.size):
        if limits.new[row] > 0.0 and policy[row] < limits.cap - MASS_ERROR:
            code = limits.category[row] if limits.categories else -1
            partner = weakest if masses[code] < limits.category_cap - MASS_ERROR else weakest_in[code]
            if partner >= 0 and scores[row] - scores[partner] > best:
                raised, lowered, best = row, partner, scores[row] - scores[partner]
    return raised, lowered


@inner
def maximise_under_slate_rules(scores: Floats, limits: Limits, out: Floats) -> None:
    """
    `maximise_linear` without the relevance bound. Taking the best new items first is not optimal beside category
    caps. Starting without the minimum and making the cheapest swap each time is (Gabow and Tarjan, 1984).
    """
    fill_categories(scores, limits, True, out)
    missing = limits.min_new - dot(limits.new, out)
    while missing > MASS_ERROR:
        masses = category_masses(out, limits)
        raised, lowered = _cheapest_swap(scores, limits, out, masses)
        if raised < 0:
            return
        room = missing
        if limits.categories and limits.category[raised] != limits.category[lowered] and limits.category[raised] >= 0:
            room = min(room, limits.category_cap - masses[limits.category[raised]])
        moved = min(limits.cap - out[raised], out[lowered] - limits.floor)
        if room < moved - MASS_ERROR:
            moved = room
        out[raised] = min(out[raised] + moved, limits.cap)
        out[lowered] = max(out[lowered] - moved, limits.floor)
        missing -= moved


@leaf
def mix_to_bound(short: Floats, enough: Floats, weights: Floats, bound: float, out: Floats) -> None:
    """The point between two policies where weights·π = bound. It keeps every limit that both keep."""
    below, above = dot(weights, short), dot(weights, enough)
    share = (bound - below) / (above - below) if above > bound else 1.0
    for row in range(out.size):
        out[row] = enough[row] + (1.0 - share) * (short[row] - enough[row])


@kernel
def maximise_linear(scores: Floats, limits: Limits, out: Floats) -> None:
    """
    Write to `out` (n,) the policy within `limits` that maximises scores·π, with ties to the earlier row. For slates
    it is one whole slate, unless there is a floor or the relevance bound binds, which mixes two.
    """
    maximise_under_slate_rules(scores, limits, out)
    relevance, bound = limits.relevance, limits.min_relevance
    if dot(relevance, out) >= bound - MASS_ERROR * abs(bound):
        return
    short, enough, priced = out.copy(), np.empty(out.size), np.empty(out.size)
    maximise_under_slate_rules(relevance, limits, enough)
    for _ in range(100):
        # At this price of relevance the two ends tie. Either a third policy beats them, or their mix is optimal.
        price = (dot(scores, short) - dot(scores, enough)) / (dot(relevance, enough) - dot(relevance, short))
        for row in range(out.size):
            priced[row] = scores[row] + price * relevance[row]
        maximise_under_slate_rules(priced, limits, out)
        tie = max(dot(priced, short), dot(priced, enough))
        if not dot(priced, out) > tie + MASS_ERROR / 100 * abs(tie):
            break
        end = enough if dot(relevance, out) >= bound - MASS_ERROR * abs(bound) else short
        for row in range(out.size):
            end[row] = out[row]
    mix_to_bound(short, enough, relevance, bound, out)
