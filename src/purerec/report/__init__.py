"""Plots and HTML pages."""

from purerec.report.charts import COLOURS, GREY, Chart, chart, new_figure
from purerec.report.comparison import lifts
from purerec.report.page import check_page_path, number, render_page, write_page
from purerec.report.writing import write_report

__all__ = [
    "COLOURS",
    "GREY",
    "Chart",
    "chart",
    "check_page_path",
    "lifts",
    "new_figure",
    "number",
    "render_page",
    "write_page",
    "write_report",
]
