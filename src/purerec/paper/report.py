"""paper.html with the paper's five figures, drawn from our results, and results.json."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from pydantic_core import to_json

from purerec.paper import published
from purerec.paper.curves import FIGURE1_SAMPLES, Curves
from purerec.paper.dimensions import HELD_PREFERENCE, Sweep, Sweeps
from purerec.paper.display import FITTED_WEEKS, PLACEBO_WEEKS, DisplayStudy
from purerec.paper.experiments import CASE_NAMES, Results
from purerec.paper.findings import check_claims
from purerec.report.charts import COLOURS, GREY, chart, error_bars, new_figure
from purerec.report.page import render_page, write_page
from purerec.runtime.errors import InputError

REPORT, RESULTS = "paper.html", "results.json"
_PREFERENCE, _UNCERTAINTY = "preference w₀", "mean variance of dimension 0"
_SAMPLE_COLOURS = COLOURS[4], COLOURS[3], COLOURS[2], COLOURS[0]
_UTILITY = "expected posterior utility"


def prepare_folder(folder: Path) -> None:
    """Call it before the experiments. Only the pair of files from an earlier run may be replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder for {REPORT} and {RESULTS}.")
    present = [name for name in (REPORT, RESULTS) if (folder / name).exists()]
    if len(present) == 1:
        raise InputError(f"{folder / present[0]} would be overwritten. Move it, or give --out another folder.")
    folder.mkdir(parents=True, exist_ok=True)


def write_results(results: Results, folder: Path, source: str, credit: str = "") -> None:
    """`source` names the log, and `credit` is shown beside it."""
    page = render_page(
        "paper.html",
        **vars(results),
        source=source,
        credit=credit,
        findings=check_claims(results),
        published=published,
        case_names=CASE_NAMES,
        held_preference=HELD_PREFERENCE,
        figure1=_admm_progress(results.curves),
        figure2=_progress_by_samples(results.curves),
        figure3=_shown_mean(results.sweeps),
        figure4=_heat_map(results.sweeps.preference, _PREFERENCE),
        figure5=_heat_map(results.sweeps.uncertainty, _UNCERTAINTY),
        errors=_sampling_error(results.curves),
        displays=results.display_study and _displays(results.display_study),
        study_weeks={"fitted": FITTED_WEEKS, "placebo": PLACEBO_WEEKS},
    )
    content = {"source": source, "credit": credit, **_summary(results), **vars(results)}
    text = to_json(
        content, indent=1, timedelta_mode="float", inf_nan_mode="null", fallback=lambda array: array.tolist()
    )
    write_page(page, folder / REPORT)
    (folder / RESULTS).write_bytes(text + b"\n")


def _summary(results: Results) -> dict[str, object]:
    def table(scores: str) -> dict[str, dict[str, float]]:
        by_case = {key: getattr(comparison, scores).means for key, comparison in results.comparisons.items()}
        return {key: {policy: mean.value for policy, mean in means.items()} for key, means in by_case.items()}

    counts = {"samples": ["exact", *published.SAMPLE_COUNTS]}
    return {
        "table1": table("objective"),
        "held_out": table("held_out"),
        "table2": counts | results.curves.table2,
        "paper": {"table1": published.TABLE1, "table2": counts | published.TABLE2},
        "findings": check_claims(results),
    }


@chart
def _admm_progress(curves: Curves) -> Figure:
    figure, panels = new_figure(columns=3)
    cases = {
        "Linear, exact": curves.exact,
        f"Linear, {FIGURE1_SAMPLES} samples": curves.sampled[FIGURE1_SAMPLES],
        f"Non-linear, {FIGURE1_SAMPLES} samples": curves.nonlinear,
    }
    for axes, (title, by_user) in zip(panels, cases.items(), strict=True):
        axes.plot(by_user.T, linewidth=1.3, label=[f"user {user + 1}" for user in range(len(by_user))])
        axes.set(title=title, xlabel="iteration")
        axes.sharey(panels[0])
    panels[0].set_ylabel(_UTILITY)
    panels[0].autoscale()
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=3)
    return figure


@chart
def _progress_by_samples(curves: Curves) -> Figure:
    figure, panels = new_figure(columns=len(curves.exact))
    for user, axes in enumerate(panels):
        for (count, by_user), colour in zip(curves.sampled.items(), _SAMPLE_COLOURS, strict=True):
            axes.plot(by_user[user], color=colour, linewidth=0.9, label=f"m = {count:,}")
        axes.plot(curves.exact[user], color="black", linewidth=1.2, linestyle="--", label="exact")
        axes.set(title=f"User {user + 1}", xlabel="iteration")
    panels[0].set_ylabel(_UTILITY)
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=len(panels[0].lines))
    return figure


@chart
def _shown_mean(sweeps: Sweeps) -> Figure:
    figure, panels = new_figure(columns=2)
    settings = {_PREFERENCE: sweeps.preference, _UNCERTAINTY: sweeps.uncertainty}
    for axes, (label, sweep) in zip(panels, settings.items(), strict=True):
        axes.plot(sweep.levels, sweep.v0, marker="o", label="influence 1, as in the paper")
        axes.plot(sweep.levels, sweep.v0_without_influence, color=GREY, linestyle="--", label="influence 0")
        axes.set(xlabel=label, ylabel="v₀")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=2)
    return figure


@chart
def _heat_map(sweep: Sweep, label: str) -> Figure:
    """Items differ far more than one item's rows do, so the change has a panel of its own."""
    figure, (policy, change) = new_figure(columns=2)
    gained = sweep.probabilities - sweep.probabilities[0]
    reach = np.abs(gained).max() or 1.0
    figure.colorbar(policy.pcolormesh(sweep.probabilities, cmap="Blues", vmin=0))
    figure.colorbar(change.pcolormesh(gained, cmap="RdBu", vmin=-reach, vmax=reach))
    places = np.arange(len(sweep.item_means))
    for axes, title in ((policy, "Probability"), (change, "Its change from the bottom row")):
        axes.set_xticks(places + 0.5, places + 1, fontsize=8)
        axes.set_yticks(np.arange(len(sweep.levels)) + 0.5, [f"{level:.3g}" for level in sweep.levels], fontsize=8)
        axes.set(title=title, xlabel="items, by rising mean in dimension 0")
        axes.grid(False)
    policy.set_ylabel(label)
    return figure


@chart
def _sampling_error(curves: Curves) -> Figure:
    figure, (axes,) = new_figure(height=3.0)
    counts = np.array(published.SAMPLE_COUNTS)
    axes.plot(counts, curves.rmse, marker="o", label="ours")
    axes.plot(counts, published.TABLE2["rmse"][1:], marker="s", label="paper")
    axes.plot(counts, curves.rmse[0] / np.sqrt(counts), color=GREY, linestyle="--", label="1/√m from our first point")
    axes.set(xscale="log", yscale="log", xlabel="samples an estimate, m", ylabel="RMSE")
    axes.legend()
    return figure


@chart
def _displays(study: DisplayStudy) -> Figure:
    figure, (between, within) = new_figure(columns=2, height=4.4)
    places, names = np.arange(len(study.rows)), [row.familiarity for row in study.rows]
    for shift, name, colour in (-0.08, "measured", COLOURS[0]), (0.08, "placebo", GREY):
        values, *errors = error_bars([getattr(row, name) for row in study.rows])
        between.errorbar(places + shift, values, errors, fmt="o", color=colour, label=name)
    between.plot([row.formula for row in study.rows], color=COLOURS[1], label="the paper's formula")
    between.plot([row.assumed for row in study.rows], color=COLOURS[2], linestyle="--", label="purerec's prior")
    between.set_xticks(places, names, fontsize=9)
    between.set(title="By familiarity", xlabel="bought before", ylabel="display multiplies purchases by")
    for name, predicted, measured in zip(names, study.by_formula.means, study.by_formula.measured, strict=True):
        values, *errors = error_bars(measured)
        within.errorbar(predicted, values, errors, marker="o", linewidth=1.2, label=name)
    within.axline((1, 1), slope=1, color=GREY, linestyle=":", label="if the formula held")
    within.set(title="Within each, in thirds by the formula", xlabel="the formula's factor")
    for axes in between, within:
        axes.axhline(1, color=GREY, linewidth=0.8)
        axes.legend(fontsize=8, ncols=2, loc="upper right")
    within.sharey(between)
    between.set_ylim(0.85, 0.3 + max(1.5, *(row.measured.high for row in study.rows if np.isfinite(row.measured.high))))
    return figure
