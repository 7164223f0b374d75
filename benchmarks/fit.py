"""The CPU time of a default fit of Complete Journey, with all its placements, beside that of implicit's default ALS.

Both learn from the same purchases, in turns, on all cores. purerec starts from frames with text ids, while implicit's
matrix is built beforehand. BLAS has one thread, as implicit asks. A first turn, which compiles, is not counted.
"""

import argparse
import resource
import time
from collections.abc import Callable

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from journey import PAIR, Journey
from scipy import sparse
from threadpoolctl import threadpool_limits

from purerec.data.journey import CREDIT


def seconds(run: Callable[[], object]) -> tuple[float, float]:
    """CPU time, and time on the clock."""
    cpu, wall = time.process_time(), time.perf_counter()
    run()
    return time.process_time() - cpu, time.perf_counter() - wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3, help="how many are counted")
    turns = parser.parse_args().turns
    print(CREDIT)
    journey = Journey()
    user, item = (journey.events[name].rank("dense").to_numpy() - 1 for name in PAIR)
    purchases = sparse.csr_matrix((np.ones(len(user), np.float32), (user, item)))

    def fit_als() -> None:
        with threadpool_limits(1, "blas"):
            AlternatingLeastSquares().fit(purchases, show_progress=False)

    timed = []
    for turn in range(turns + 1):
        (theirs, their_wall), (ours, our_wall) = seconds(fit_als), seconds(journey.fit)
        print(
            f"{f'turn {turn}' if turn else 'warm-up'}: implicit {theirs:.1f} CPU s in {their_wall:.1f} s, "
            f"purerec {ours:.1f} CPU s in {our_wall:.1f} s, with a peak so far of "
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB",
            flush=True,
        )
        timed.append(ours / theirs)
    print(f"purerec takes {np.median(timed[1:]):.2f} x the CPU of implicit, at the median of the turns")


if __name__ == "__main__":
    main()
