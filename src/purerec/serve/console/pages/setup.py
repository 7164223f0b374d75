"""Set-up: what has arrived from the shop's site, how the scheduled jobs went, and what to do next."""

from pathlib import Path
from time import time
from typing import Any, NamedTuple

import polars as pl

from purerec.data.store import SECOND
from purerec.serve.console.figures import PERIODS, Figures
from purerec.serve.console.mirror import Mirror
from purerec.serve.console.request import ConsoleRequest
from purerec.serve.console.wording import ago, counted
from purerec.upkeep import read_status

_PERIOD, _NAMED = PERIODS["7d"], 5
_JOBS = {
    "refit": "Refit of the model",
    "sync": "Sync of the catalogue",
    "orders": "Sync of the shop's orders",
    "compact": "Compacting the log",
}
_PROBLEMS = {
    "unknown_block": "Pages ask for blocks that do not exist. Correct the tags, or make the blocks",
    "unknown_item": "Pages name products that the catalogue lacks. The site must use the catalogue's ids",
    "refused": "Requests were turned away. If one names your site, add it to the origins",
}
_EVENTS = (
    ("From visitors who consented", "request", "request", "visitor"),
    ("From signed-in customers", "request", "request", "customer"),
    ("Without consent", "request", "request", "no consent"),
    ("Product views", "view", "event", "view"),
    ("Added to the cart", "item", "event", "cart"),
    ("Purchases", "item", "event", "purchase"),
)


class Step(NamedTuple):
    """`seen` is the evidence that it is done, or empty. `advice` says how to do it."""

    title: str
    seen: str
    advice: str


class SetupPage:
    def __init__(self, mirror: Mirror, figures: Figures, log: Path) -> None:
        self._mirror, self._figures, self._log = mirror, figures, log

    def content(self, request: ConsoleRequest) -> dict[str, Any]:
        mirror, totals = self._mirror, self._figures.totals()
        counts = mirror.store.site_counts(_PERIOD.starts().start)
        counts = (
            counts.group_by("kind", "name")
            .agg(pl.sum("count"), pl.max("latest"))
            .sort("count", "name", descending=[True, False])
        )
        jobs = read_status(mirror.config.model, self._log)
        traffic = _PERIOD.of(totals.traffic).select("shown", "click").sum().row(0, named=True)
        sales = float(_PERIOD.of(totals.sales)["purchase"].sum())
        reported, confirmed = totals.reported_orders, totals.confirmed_orders

        def arrived(noun: str, kind: str, name: str | None = None) -> str:
            rows = counts.filter(kind=kind, **({"name": name} if name else {}))
            latest = rows.select(pl.max("latest")).item()
            return (
                f"{counted(int(rows['count'].sum()), noun)}, the last {ago(time() - latest / SECOND)}" if latest else ""
            )

        has_script = bool(arrived("", "request") or request.origins or not traffic["shown"])
        script = [
            Step(
                "Name your site",
                ", ".join(request.origins),
                "Whoever runs the server adds the site's address to “origins” in purerec.toml, and restarts it.",
            ),
            Step(
                "Put the script on every page",
                arrived("request", "request"),
                "Paste the script's tag, below, into your theme's head.",
            ),
            Step(
                "Hear what shoppers view",
                arrived("product view", "event", "view"),
                "Open a product's page and give consent. "
                "The script finds the product in the page's JSON-LD or in GA4's dataLayer.",
            ),
        ]
        steps = [
            *(script if has_script else []),
            Step(
                "Show a block",
                counted(traffic["shown"], "slate") * bool(traffic["shown"]),
                "Copy a tag from Blocks into a page, or have the shop's back end call /v1/page.",
            ),
            Step(
                "Hear of clicks",
                counted(traffic["click"], "click") * bool(traffic["click"]),
                "Click a recommended product on your site. A back end sends clicks to /v1/feedback.",
            ),
            Step(
                "Count sales",
                counted(sales, "purchase") * bool(sales),
                "Sales count once the shop's own orders arrive: "
                "by its sync, by the next refit's export, or sent to /v1/events.",
            ),
            Step(
                "Refit every night",
                "Scheduled" * bool(jobs),
                "Start the server with “purerec up”, which also keeps the catalogue fresh.",
            ),
            Step(
                "Measure what it adds",
                "An experiment is running" * (len(mirror.served.deployment.inputs.arms.arms) > 1),
                "Start the server with “--arms recommended”, which shows a tenth of the shoppers nothing.",
            ),
        ]
        by_block = counts.filter(pl.col("kind").is_in(["block", "shown", "seen", "click"]))
        tallies = {(kind, name): count for kind, name, count, _ in by_block.rows()}
        return {
            "pending": totals.pending,
            "steps": steps,
            "next_step": next((step for step in steps if not step.seen), None),
            "problems": [
                (words, rows.head(_NAMED).select("name", "count").rows())
                for kind, words in _PROBLEMS.items()
                if len(rows := counts.filter(kind=kind))
            ],
            "events": [(title, arrived(noun, *what) or "None yet") for title, noun, *what in _EVENTS],
            "orders": (reported, confirmed),
            "blocks": [
                (mirror.title_of(name), [tallies.get((kind, name), 0) for kind in ("block", "shown", "seen", "click")])
                for name in by_block["name"].unique(maintain_order=True)
            ],
            "jobs": [(_JOBS[name], status) for name, status in jobs.items()],
            "now": time(),
            "saved": mirror.seconds_since_saved,
        }
