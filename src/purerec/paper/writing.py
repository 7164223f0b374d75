"""The report and results.json."""

import json
import math
from dataclasses import asdict, is_dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from purerec.paper import figures, published
from purerec.paper.dimensions import HELD_PREFERENCE
from purerec.paper.experiments import CASE_NAMES, Results
from purerec.paper.findings import judge
from purerec.report.page import render_page, write_page
from purerec.runtime.errors import InputError

REPORT, RESULTS = "paper.html", "results.json"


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
        findings=judge(results),
        published=published,
        case_names=CASE_NAMES,
        held_preference=HELD_PREFERENCE,
        figure1=figures.admm_progress(results.curves),
        figure2=figures.progress_by_samples(results.curves),
        figure3=figures.shown_mean(results.sweeps),
        figure4=figures.heat_map(results.sweeps.preference, figures.PREFERENCE_LABEL),
        figure5=figures.heat_map(results.sweeps.uncertainty, figures.UNCERTAINTY_LABEL),
        errors=figures.sampling_error(results.curves),
    )
    text = json.dumps(_plain({"source": source, "credit": credit, **_summary(results), **vars(results)}), indent=1)
    write_page(page, folder / REPORT)
    (folder / RESULTS).write_text(text + "\n", encoding="utf-8")


def _summary(results: Results) -> dict[str, Any]:
    def table(scores: str) -> dict[str, dict[str, float]]:
        by_case = {key: getattr(comparison, scores).means for key, comparison in results.comparisons.items()}
        return {key: {policy: mean.value for policy, mean in means.items()} for key, means in by_case.items()}

    counts = {"samples": ["exact", *published.SAMPLE_COUNTS]}
    return {
        "table1": table("objective"),
        "held_out": table("held_out"),
        "table2": counts | results.curves.table2,
        "paper": {"table1": published.TABLE1, "table2": counts | published.TABLE2},
        "findings": judge(results),
    }


def _plain(value: Any) -> Any:
    """What JSON can hold. It has no NaN or infinity: those become null."""
    if is_dataclass(value) and not isinstance(value, type):
        return _plain(asdict(value))
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, timedelta):
        return value.total_seconds()
    return None if isinstance(value, float) and not math.isfinite(value) else value
