import numpy as np

from purerec.response.selection import select_best
from purerec.runtime.jit import kernel


@kernel
def best_places(score_bits, quota):
    places = np.empty(len(score_bits) + 1, np.int32)
    return places[: select_best(score_bits, quota, places)]


def test_the_best_scores_above_zero_are_selected_with_ties_to_the_last():
    rng = np.random.default_rng(0)
    for _ in range(500):
        scores = (rng.integers(-2, rng.choice([1, 4, 1000]), rng.integers(40)) / 7).astype(np.float32)
        quota = rng.integers(12)
        best = [place for place in np.argsort(scores, kind="stable")[::-1][:quota] if scores[place] > 0]
        assert best_places(scores.view(np.int32), quota).tolist() == sorted(best, reverse=True)
