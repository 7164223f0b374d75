"""Overview: traffic and sales, and the server's own health."""

import math
from collections import defaultdict
from datetime import UTC, datetime
from itertools import cycle
from typing import Any

import numpy as np
import polars as pl
from prometheus_client.parser import text_string_to_metric_families

from purerec.data.ledger import CREDIT_DAYS
from purerec.data.store import DAY, SECOND, now
from purerec.report import COLOURS, GREY
from purerec.runtime.errors import PurerecError
from purerec.serve.console.figures import COUNTS, PERIODS, Figures, Period, Totals, placement_titles
from purerec.serve.console.mirror import Mirror
from purerec.serve.console.request import ConsoleRequest

_CHARTS = {"shown": "Slates shown", "click": "Clicks", "revenue": "Revenue credited"}
_SLATE_ROUTES = ("/v1/recommend", "/v1/rerank", "/v1/page", "/v1/sort", "/v1/browser/page")
_COLOURS = (*COLOURS, "#7a5195", "#8c6d31", "#2f4b7c", "#a0b43c", "#b03060", GREY)
_UNKNOWN_SHOWN = 5


class OverviewPage:
    def __init__(self, mirror: Mirror, figures: Figures) -> None:
        self._mirror, self._figures = mirror, figures

    def content(self, request: ConsoleRequest) -> dict[str, Any]:
        chosen = request.choice("period", list(PERIODS))
        period, figures = PERIODS[chosen], self._figures.totals()
        titles = placement_titles(self._mirror, figures)
        only = request.choice("placement", ["", *titles])
        colours = dict(zip(titles, cycle(_COLOURS)))
        if only:
            figures = figures._replace(traffic=figures.traffic.filter(placement=only))
        steps = period.of(figures.traffic).group_by("start", "placement").sum()
        totals = steps.select(COUNTS).sum().row(0, named=True)
        placements = steps.drop("start").group_by("placement").sum().to_dicts()
        placements.sort(key=lambda row: list(titles).index(row["placement"]))
        names = [row["placement"] for row in placements]
        charts = _CHARTS if totals["revenue"] else {"shown": "Slates shown", "click": "Clicks", "purchase": "Purchases"}
        return {
            "period": chosen,
            "periods": PERIODS,
            "placement": only,
            "titles": titles,
            "colours": colours,
            "totals": totals,
            "changes": _changes(figures, period, totals),
            "sales": period.of(figures.sales).select(COUNTS).sum().row(0, named=True),
            "credit_days": CREDIT_DAYS,
            "pending": figures.pending,
            "placements": placements,
            "charts": [_chart(title, steps, count, period, names) for count, title in charts.items()],
            "server": _server_figures(request.metrics),
            "fitted": self._mirror.seconds_since_saved,
            "unknown_items": self._unknown_items(),
            "unmatched_feedback": figures.unmatched_feedback,
        }

    def _unknown_items(self) -> list[str]:
        """Those that the latest events name most."""
        try:
            served = self._mirror.served
        except PurerecError:
            return []
        if (events := served.live.state.events) is None:
            return []
        named = events["item_id"].value_counts(sort=True)["item_id"]
        return named.filter(served.deployment.model.catalogue.item_rows(named) < 0).head(_UNKNOWN_SHOWN).to_list()


def _changes(figures: Totals, period: Period, totals: dict[str, float]) -> dict[str, float]:
    """Against the period before, whose last step counts only as far as the present one has run."""
    starts = period.starts(back=1)
    if figures.earliest >= starts[1]:
        return {}
    weight = pl.when(pl.col("start") == starts[-1]).then(now() % period.step / period.step).otherwise(1)
    before = period.of(figures.traffic, back=1).select(pl.col(COUNTS) * weight).sum().row(0, named=True)
    return {name: totals[name] / count - 1 for name, count in before.items() if count > 0}


def _chart(title: str, steps: pl.DataFrame, count: str, period: Period, placements: list[str]) -> dict[str, Any]:
    values = {(start, name): value for start, name, value in steps.select("start", "placement", count).rows()}
    bars: list[dict[str, Any]] = []
    for start in period.starts():
        moment = datetime.fromtimestamp(start / SECOND, UTC)
        parts = {name: values.get((start, name), 0.0) for name in placements}
        label = f"{moment.day} {moment:%b}" if period.step == DAY else f"{moment:%H}:00"
        bars.append({"label": label, "parts": parts, "total": sum(parts.values())})
    highest = max(2.0, *(bar["total"] for bar in bars))
    unit = 10 ** math.floor(math.log10(highest))
    top = next(size * unit for size in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10) if size * unit >= highest)
    return {"title": title, "is_money": count == "revenue", "bars": bars, "top": top}


def _server_figures(metrics: str) -> dict[str, Any]:
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]

    def total(name: str, **labels: str) -> float:
        return sum(
            one.value for one in samples if one.name == f"purerec_{name}" and labels.items() <= one.labels.items()
        )

    buckets: dict[float, float] = defaultdict(float)
    statuses: dict[str, float] = defaultdict(float)
    for one in samples:
        if one.name == "purerec_request_seconds_bucket" and one.labels["route"] in _SLATE_ROUTES:
            buckets[float(one.labels["le"])] += one.value
        elif one.name == "purerec_requests_total" and one.labels["route"].startswith("/v1/"):
            statuses[one.labels["status"][0]] += one.value
    return {
        "median": _quantile(buckets, 0.5),
        "slowest": _quantile(buckets, 0.99),
        "requests": sum(statuses.values()),
        "refused": statuses["4"],
        "failed": statuses["5"],
        "model_age": total("model_age_seconds"),
        "event_age": total("newest_event_age_seconds"),
        "slates": total("slates_total"),
        "unknown_users": total("unknown_users_total", field="slates"),
        "unknown_items": total("unknown_items_total"),
    }


def _quantile(buckets: dict[float, float], share: float) -> float | None:
    """In ms, from a histogram's running counts, as Prometheus estimates it."""
    if not buckets.get(math.inf):
        return None
    bounds, counts = zip((0.0, 0.0), *sorted(buckets.items())[:-1], strict=True)
    return 1000 * float(np.interp(share * buckets[math.inf], counts, bounds))
