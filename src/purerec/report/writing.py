"""A result as one HTML file."""

import os

from purerec.evaluation import Comparison, Evaluation
from purerec.report.comparison import comparison_page
from purerec.report.evaluation import evaluation_page
from purerec.report.page import write_page


def write_report(evaluation: Evaluation | Comparison, path: str | os.PathLike[str], credit: str = "") -> None:
    """Write the result of `evaluate` or of `compare` as one HTML page that needs no network.

        purerec.write_report(purerec.evaluate("events.csv"), "report.html")

    credit: where the data came from, for the foot of the page.
    """
    if isinstance(evaluation, Comparison):
        write_page(comparison_page(evaluation, credit), path)
    else:
        write_page(evaluation_page(evaluation, credit), path)
