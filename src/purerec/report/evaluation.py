"""The evaluation report: one HTML file, and its figures."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from purerec.evaluation import DEMAND, Calibration, Evaluation, ScoreTable
from purerec.report.charts import COLOURS, GREY, chart, error_bars, new_figure, short_label
from purerec.report.page import render_page

_OURS, _ACCENT = COLOURS[:2]


def evaluation_page(evaluation: Evaluation, credit: str) -> str:
    charts = {draw.__name__: draw for draw in (policies, sweep, frontier, calibration, exposure)}
    return render_page("evaluation.html", result=evaluation, charts=charts, credit=credit)


@chart
def policies(table: ScoreTable) -> Figure:
    scores, measure = table.policies, table.headline
    figure, (level, gap) = new_figure(columns=2, height=1.0 + 0.28 * len(scores))
    rows = np.arange(len(scores))
    colours = [GREY if name in table.baselines else _OURS for name in scores]
    value, *errors = error_bars([score.means[measure] for score in scores.values()])
    level.barh(list(scores), value, xerr=errors, color=colours, height=0.62, error_kw={"linewidth": 1})
    level.set(xlabel=_per_unit(table, measure))
    value, *errors = error_bars([score.differences[measure] for score in scores.values()])
    gap.axvline(0, color=GREY, linewidth=1)
    gap.errorbar(value, rows, xerr=errors, linestyle="none", ecolor="black", linewidth=1)
    gap.scatter(value, rows, color=colours, zorder=3)
    gap.set(xlabel="difference from the default, paired over users", yticks=[])
    for axes in (level, gap):
        axes.set_ylim(len(scores) - 0.4, -0.6)
        axes.grid(axis="y", visible=False)
    return figure


@chart
def sweep(result: Evaluation, setting: str) -> Figure:
    """The band is the paired difference from the sweep's first plan, which is far tighter than either mean."""
    scores, measure = result.sweeps[setting], result.main.headline
    figure, (earned, variety) = new_figure(columns=2, height=3.1)
    value = np.array([score.means[measure].value for score in scores.values()])
    _, below, above = error_bars([score.differences[measure] for score in scores.values()])
    earned.fill_between(list(scores), value - below, value + above, alpha=0.18, linewidth=0)
    earned.plot(list(scores), value, marker="o")
    variety.plot(list(scores), [score.reach for score in scores.values()], marker="o", color=COLOURS[2])
    variety.set_ylim(0, 1.1 * variety.dataLim.y1 or 1)
    for axes, title in ((earned, _per_unit(result.main, measure)), (variety, "items that a user can be shown")):
        axes.axvline(getattr(result.plan.settings, setting), color=_ACCENT, linestyle=":", label="default")
        axes.set(xlabel=setting, title=title)
        axes.locator_params("x", nbins=6)
    earned.legend(loc="best")
    return figure


@chart
def frontier(result: Evaluation) -> Figure:
    figure, (near, wide) = new_figure(columns=2)
    scores = result.sweeps["relevance_floor"]
    points = {floor: (score.means["hits"].value, score.means["value"].value) for floor, score in scores.items()}
    for axes in (near, wide):
        axes.plot(*zip(*points.values(), strict=True), marker="o" if axes is near else "", label="purerec")
        axes.set(xlabel="hits per user", ylabel=_per_unit(result.main, "value"))
    near.margins(0.12)
    _label_apart(near, {f"{floor:g}" if floor else "none": point for floor, point in points.items()})
    for name, colour in zip(result.tuning, COLOURS[1:], strict=False):
        for label, marker in ((name, "o"), (f"{name} × value", "^")):
            means = result.main.policies[label].means
            wide.scatter(means["hits"].value, means["value"].value, color=colour, marker=marker, label=label)
    for name in [name for name in result.main.baselines if not name.startswith(tuple(result.tuning))]:
        means = result.main.policies[name].means
        wide.scatter(means["hits"].value, means["value"].value, color="black", marker="s", label=name)
    near.set_title("by relevance floor")
    wide.set_title("beside the baselines")
    figure.legend(*wide.get_legend_handles_labels(), loc="outside right center")
    return figure


@chart
def calibration(measured: Calibration) -> Figure:
    figure, (rates, ratios) = new_figure(columns=2)
    predicted = np.array([rate.predicted for rate in measured.bins])
    observed, *errors = error_bars([rate.observed for rate in measured.bins])
    rates.axline((0, 0), slope=1, color=GREY, linewidth=1, label="perfect")
    rates.errorbar(predicted, observed, errors, marker="o", linestyle="none", linewidth=1)
    rates.set(xlim=(0, 1.08 * predicted.max()), ylim=(0, None), title="observed rate")
    rates.yaxis.set_major_formatter(PercentFormatter(1))
    rates.legend(loc="upper left")
    ratios.axhline(1, color=GREY, linewidth=1)
    ratios.errorbar(predicted, observed / predicted, errors / predicted, marker="o", linestyle="none", linewidth=1)
    ratios.set(xscale="log", xlim=(predicted.min() / 3.2, predicted.max() * 3.2), title="observed ÷ predicted")
    ratios.set_ylim(0, max(2.0, ratios.get_ylim()[1]))
    ratios.xaxis.set_minor_formatter("")
    for axes in (rates, ratios):
        axes.set_xlabel("predicted response")
        axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    return figure


@chart
def exposure(result: Evaluation) -> Figure:
    shares = result.exposure
    assert shares is not None
    figure, (ranks, *others) = new_figure(columns=2 if shares.categories else 1, height=4.0)
    for name, colour in zip(("default", *result.tuning), COLOURS, strict=False):
        ranks.plot(shares.ranks, shares.by_rank[name], color=colour, label=name)
    ranks.plot(shares.ranks, shares.by_rank[DEMAND], color=GREY, linestyle="--", label=DEMAND)
    ranks.set(xscale="log", xlabel="n", ylim=(0, 1.02), title="share held by the n most popular items")
    ranks.xaxis.set_major_formatter(EngFormatter(sep=""))
    ranks.xaxis.set_minor_formatter("")
    ranks.yaxis.set_major_formatter(PercentFormatter(1))
    for categories in others:
        rows = np.arange(len(shares.categories))
        categories.barh(rows - 0.2, shares.by_category["default"], 0.4, color=_OURS)
        categories.barh(rows + 0.2, shares.by_category[DEMAND], 0.4, color=GREY)
        categories.set_yticks(rows, map(short_label, shares.categories), fontsize=8)
        categories.set(ylim=(len(rows) - 0.4, -0.6), title="share by category")
        categories.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        categories.grid(axis="y", visible=False)
    figure.legend(*ranks.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _per_unit(table: ScoreTable, measure: str) -> str:
    return f"{table.measures[measure]} per {table.unit}"


def _label_apart(axes: Axes, points: dict[str, tuple[float, float]]) -> None:
    """Leave out each label that would lie on the one before."""
    spans, last = np.ptp(list(points.values()), axis=0), None
    for label, point in points.items():
        if last is None or (np.abs(np.subtract(point, last)) > (0.14, 0.07) * spans).any():
            axes.annotate(label, point, (4, 5), textcoords="offset points", fontsize=9)
            last = point
