"""The evaluation report: one HTML file."""

import os

from purerec.evaluation import replay_text
from purerec.evaluation.replay_plans import DEFAULT
from purerec.evaluation.replay_result import Evaluation
from purerec.report import evaluation_charts
from purerec.report.page import render_page, write_page


def write_report(evaluation: Evaluation, path: str | os.PathLike[str], credit: str = "") -> None:
    """Write a page that needs no network. `credit` says, at its foot, where the data came from."""
    scores = {name: score.means[evaluation.headline].value for name, score in evaluation.main.policies.items()}
    rivals = [name for name in scores if name.startswith(tuple(evaluation.tuning))]
    page = render_page(
        "evaluation.html",
        result=evaluation,
        text=replay_text,
        charts=evaluation_charts,
        default=DEFAULT,
        rival=max(rivals, key=scores.__getitem__),
        credit=credit,
    )
    write_page(page, path)
