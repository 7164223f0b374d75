"""Each of the paper's claims, judged by our results. A result that cannot be computed counts as differing."""

from dataclasses import dataclass

import numpy as np

from purerec.metrics import Interval
from purerec.paper import published
from purerec.paper.curves import Curves, error_slope
from purerec.paper.dimensions import Sweep
from purerec.paper.display import DisplayStudy
from purerec.paper.experiments import CASE_NAMES, Results
from purerec.paper.policies import POLICIES, PolicyMeans
from purerec.report.page import number

_GAIN_FACTOR = 2.0
_ADMM_GAP = 0.001
_SLOPE_MARGIN = 0.1
_ONE_SAMPLE_GAP = 0.02
_LINEAR_CORRELATION = 0.99


@dataclass(frozen=True)
class Finding:
    place: str  # in the paper
    claim: str
    paper: str
    ours: str
    agrees: bool


def check_claims(results: Results) -> list[Finding]:
    preference, uncertainty = results.sweeps.preference, results.sweeps.uncertainty
    return [
        *(_order(key, comparison.objective) for key, comparison in results.comparisons.items()),
        *(_gain(key, comparison.objective) for key, comparison in results.comparisons.items()),
        *_convergence(results.curves),
        *_sampling(results.curves),
        _rise("preference", preference),
        Finding(
            "Figure 3",
            f"It follows preference in a straight line (correlation above {_LINEAR_CORRELATION})",
            f"r = {published.PREFERENCE_CORRELATION}",
            f"r = {number(preference.correlation, '.4f')}",
            preference.correlation > _LINEAR_CORRELATION,
        ),
        _rise("uncertainty", uncertainty),
        _shift("Figure 4", "preference", preference),
        _shift("Figure 5", "uncertainty", uncertainty),
        *(_assumption(results.display_study) if results.display_study else ()),
    ]


def _assumption(study: DisplayStudy) -> list[Finding]:
    def text(interval: Interval) -> str:
        return "{} ({} to {})".format(*(number(limit, ".2f") for limit in vars(interval).values()))

    new, habit, slope = study.rows[0], study.rows[-1], study.by_formula.slope
    placebos = [row.placebo for row in study.rows]
    return [
        Finding(
            "Display study",
            "Display raises purchases by more for a new product than for a habit",
            "assumed",
            f"× {text(new.measured)} against × {text(habit.measured)}",
            study.new_over_habit.low > 1,
        ),
        Finding(
            "Display study",
            "A display that has not yet happened does nothing (each placebo's interval holds 1)",
            "not tested",
            ", ".join(f"× {number(one.value, '.2f')}" for one in placebos),
            all(one.low <= 1 <= one.high for one in placebos),
        ),
        Finding(
            "Display study",
            "Among equally familiar products, those for which the formula predicts more show more",
            "assumed: a slope of 1",
            f"a slope of {text(slope)}",
            slope.low > 0,
        ),
    ]


def _order(key: str, scores: PolicyMeans) -> Finding:
    random, prior, pure = ours = [scores.means[name].value for name in POLICIES]
    paper, shown = (", ".join(f"{value:.4f}" for value in row) for row in (published.TABLE1[key].values(), ours))
    return Finding("Table 1", f"Random < prior < PURE, {CASE_NAMES[key]} case", paper, shown, random < prior < pure)


def _gain(key: str, scores: PolicyMeans) -> Finding:
    paper, ours = published.TABLE1[key]["pure"] / published.TABLE1[key]["prior"] - 1, scores.gain.value
    claim = f"PURE's gain over the prior policy, {CASE_NAMES[key]} case, within a factor of {_GAIN_FACTOR:g}"
    agrees = paper / _GAIN_FACTOR <= ours <= paper * _GAIN_FACTOR
    return Finding("Table 1", claim, f"{paper:+.1%}", number(ours, "+.1%"), agrees)


def _convergence(curves: Curves) -> list[Finding]:
    every = np.concatenate([curves.exact, *curves.sampled.values(), curves.nonlinear])
    rising = int(np.sum(every[:, -published.LAST_ITERATIONS :].mean(axis=1) > every[:, 0]))
    return [
        Finding(
            "Figure 1", "ADMM raises the utility", "yes", f"in {rising} of {len(every)} runs", rising == len(every)
        ),
        Finding(
            "Figure 1",
            f"It ends at the optimum (within {_ADMM_GAP:.1%} of our default solver)",
            "yes",
            f"within {curves.admm_gap:.3%}",
            curves.admm_gap < _ADMM_GAP,
        ),
    ]


def _sampling(curves: Curves) -> list[Finding]:
    tables = published.TABLE2, curves.table2
    paper_gap, gap = (table["mean"][1] / table["mean"][0] - 1 for table in tables)
    paper_slope, slope = (error_slope(table["rmse"][1:]) for table in tables)
    paper_fall, fall = (", ".join(f"{value:.0e}" for value in table["variance"][1:]) for table in tables)
    steadier = bool(np.all(np.diff(curves.table2["variance"][1:]) < 0))
    return [
        Finding(
            "Figure 2",
            f"One sample an estimate ends near the exact utility (within {_ONE_SAMPLE_GAP:.0%})",
            f"{paper_gap:+.1%}",
            f"{gap:+.1%}",
            abs(gap) < _ONE_SAMPLE_GAP,
        ),
        Finding("Table 2", "The curve's variance falls with every rise in samples", paper_fall, fall, steadier),
        Finding(
            "Table 2",
            f"The error falls as 1/√m (log-log slope within {_SLOPE_MARGIN} of -0.5)",
            f"{paper_slope:.2f}",
            number(slope, ".2f"),
            abs(slope + 0.5) < _SLOPE_MARGIN,
        ),
    ]


def _rise(setting: str, sweep: Sweep) -> Finding:
    rises = bool(sweep.v0[-1] > sweep.v0[0])
    ours = f"{'yes' if rises else 'no'}; for {sweep.rising_users} of {sweep.users} users"
    claim = f"v₀ rises with {setting}, for the user drawn and for most"
    return Finding("Figure 3", claim, "yes, one user", ours, rises and sweep.rising_users > sweep.users / 2)


def _shift(place: str, setting: str, sweep: Sweep) -> Finding:
    claim = f"More {setting} moves probability to items high in dimension 0"
    return Finding(place, claim, "yes", f"r = {number(sweep.shift_correlation, '.2f')}", sweep.shift_correlation > 0)
