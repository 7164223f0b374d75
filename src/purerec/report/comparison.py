"""The report of an experiment, and its figure."""

from matplotlib.figure import Figure

from purerec.evaluation import Comparison
from purerec.report.charts import COLOURS, GREY, chart, error_bars, new_figure, short_label
from purerec.report.page import render_page


def comparison_page(result: Comparison, credit: str) -> str:
    return render_page("comparison.html", result=result, lifts=lifts, credit=credit)


@chart
def lifts(result: Comparison) -> Figure:
    arms = [arm for arm in result.rows if arm.lift]
    figure, (axes,) = new_figure(height=1.0 + 0.4 * len(arms))
    value, *errors = error_bars([arm.lift for arm in arms if arm.lift])
    axes.axvline(0, color=GREY, linewidth=1)
    axes.errorbar(value, range(len(arms)), xerr=errors, linestyle="none", marker="o", capsize=4, color=COLOURS[0])
    axes.set_yticks(range(len(arms)), [short_label(arm.name) for arm in arms])
    axes.set(
        ylim=(len(arms) - 0.4, -0.6),
        xlabel=f"{result.measure} per user, less that of {short_label(result.control)}",
    )
    axes.grid(axis="y", visible=False)
    return figure
