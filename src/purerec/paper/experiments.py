"""Running every experiment of the paper on one log."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from threadpoolctl import threadpool_limits

from purerec.data import Dataset
from purerec.data.journey import StoreDisplays
from purerec.paper.cases import Case, draw_panel
from purerec.paper.curves import Curves, trace_curves
from purerec.paper.dimensions import Sweeps, sweep_dimension
from purerec.paper.display import DisplayStudy, fit_first_weeks, study_displays
from purerec.paper.policies import PolicyComparison, compare_policies
from purerec.recommender import checked_seed
from purerec.response import Outcomes, Timeline, Towers, read_signal, take_snapshot
from purerec.runtime.extras import require_extra
from purerec.runtime.progress import step

CASE_NAMES = {"linear": "linear", "nonlinear": "non-linear"}


@dataclass(frozen=True)
class Setup:
    seed: int
    cell_means: bool
    training_events: int
    held_out_period: timedelta | None  # None where the log has no usable times, and random events are held out
    per_impression: bool
    outcome: str  # what is counted in the held-out period
    users: int
    candidates: int  # the most that a user has
    display: dict[str, dict[str, float]]  # each case's a and b


@dataclass(frozen=True)
class Results:
    setup: Setup
    comparisons: dict[str, PolicyComparison]  # for each of CASE_NAMES
    curves: Curves
    sweeps: Sweeps
    display_study: DisplayStudy | None


def run_experiments(
    dataset: Dataset, seed: int = 0, cell_means: bool = False, displays: StoreDisplays | None = None
) -> Results:
    """Train both towers on all but the log's last period, and run the paper's section 4 on them at influence 1.

        run_experiments(purerec.read_dataset("events.csv")).comparisons["linear"].objective.gain

    seed: fixes the models, the users, their candidates and every sample.
    cell_means: give each item the mean of its group and category, as the paper does.
    displays: what the log's stores had on display, with which the paper's assumption itself is tested.

    Returns Table 1 as `comparisons`, Figures 1 and 2 and Table 2 as `curves`, and Figures 3 to 5 as `sweeps`.
    """
    require_extra("neural", "Reproducing the paper")

    seed = checked_seed(seed)
    rng, timeline = np.random.default_rng(seed), Timeline.of(dataset, seed)
    signal, past = read_signal(timeline, earns_money=False, repeats=None), timeline.past(1)
    histories = timeline.histories(past, 1)
    panel = draw_panel(histories, Outcomes.of(timeline.next_horizon(1)), signal.repeats, rng)
    cases = {}
    for key, name in CASE_NAMES.items():
        with step(f"Training the {name} model"):
            towers = Towers(key == "nonlinear", signal.per_impression, seed).train(past)
            snapshot = take_snapshot(past, histories, towers.embeddings(histories), np.ones(len(past.items)))
            cases[key] = Case.of(panel, towers, snapshot, cell_means)
    setup = Setup(
        seed=seed,
        cell_means=cell_means,
        training_events=len(past.events),
        held_out_period=timeline.horizon,
        per_impression=signal.per_impression,
        outcome=panel.outcome,
        users=len(panel.users),
        candidates=int(np.diff(panel.candidates.offsets).max()),
        display={key: {"a": case.display.a, "b": case.display.b} for key, case in cases.items()},
    )
    with threadpool_limits(1, "blas"):  # Users are spread over the cores instead.
        comparisons = {key: compare_policies(case, CASE_NAMES[key]) for key, case in cases.items()}
        curves = trace_curves(cases["linear"], cases["nonlinear"], seed)
        sweeps = sweep_dimension(cases["linear"], rng)
        study = displays and study_displays(fit_first_weeks(dataset, displays, seed), displays)
        return Results(setup, comparisons, curves, sweeps, study)
