"""`purerec demo`."""

import hashlib
import json
import os
import secrets
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import TYPE_CHECKING, Annotated

import typer

from purerec import __version__
from purerec.runtime.errors import InputError
from purerec.runtime.extras import require_extra
from purerec.runtime.progress import show_progress, step

if TYPE_CHECKING:
    import polars as pl

    from purerec.evaluation import Evaluation
    from purerec.recommender import Model

MODEL, SLATES, REPORT = "model.purerec", "slates.csv", "report.html"
# It holds a digest of each output, so that a later run can tell which files it may replace.
_MANIFEST = ".purerec-demo.json"
_SEED = 0
_HOUSEHOLDS_SHOWN = 3
_POLICIES = ("default", "top-k", "influence 1", "popularity", "popularity × value", "buy-again", "buy-again × value")
_PAGE_SLOTS = 6
# Each page's context is the best seller of these categories.
_PAGES: list[tuple[str, str, list[str]]] = [
    ("basket", "A cart with", ["DRY NOODLES/PASTA", "PASTA SAUCE"]),
    ("similar", "The product page of a", ["COLD CEREAL"]),
]
_MAX_VISITS_A_DAY = 600
_RULES = """\
exclude_categories = ["CIGARETTES", "LIQUOR"]

[[boost]]
name = "own brand"
where = { brand = "Private" }
factor = 1.2

[placement.home]
min_new_items = 3

[placement.basket]
max_per_category = 1

[block.for-you]
max_per_category = 1

[block.best-sellers]
max_per_category = 1

[block.in-this-aisle]
title = "For you in this aisle"
"""
_LEGEND = "response: the chance of a purchase in the next four weeks. propensity: the chance of being on the slate."


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the model, slates and report.")] = Path("purerec-demo"),
    households: Annotated[int | None, typer.Option(min=20, help="Use only so many, for a quicker look.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Then open a demo shop, and its console.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="For --serve. 0 takes any free port.")
    ] = 8000,
) -> None:
    """Try purerec on The Complete Journey, grocery data that its PyPI package calls simulated and for education."""
    folder = _DemoFolder(out)
    if not serve:
        return _evaluate(folder, households)
    require_extra("serve", "purerec demo --serve")
    from purerec.serve import ListenConfig, bind

    bind(ListenConfig(port=port)).close()  # A port in use is reported before the fit.
    if not folder.has_model(households):
        _evaluate(folder, households)
    return _serve(out / MODEL, port)


def _evaluate(folder: "_DemoFolder", households: int | None) -> None:
    from purerec.data import write_table
    from purerec.data.journey import CREDIT, load_journey
    from purerec.evaluation import evaluate
    from purerec.report import write_report

    with show_progress():
        dataset = load_journey(households)
        folder.path.mkdir(parents=True, exist_ok=True)
        typer.echo("A first run also compiles the kernels, which takes about half a minute.", err=True)
        result = evaluate(dataset, seed=_SEED)
        with step("Writing the model, slates and report"):
            slates = result.plan.recommend(seed=_SEED)
            folder.write(MODEL, result.model.save, households=households, release=__version__)
            folder.write(SLATES, lambda path: write_table(slates, path))
            folder.write(REPORT, lambda path: write_report(result, path, CREDIT))
    shown = [*_household_examples(result, slates), *_page_examples(result.model)]
    typer.echo("\n\n".join([*shown, result.summary(_POLICIES), CREDIT, _next_steps(folder.path, slates)]))


def _serve(model_path: Path, port: int) -> None:
    """Serve from a temporary folder, so that no simulated traffic can reach a later fit."""
    from purerec.recommender import RECOMMENDED, load
    from purerec.serve import ListenConfig, ServeConfig, run_server
    from purerec.serve.browser import CUSTOMER_SECRET_VARIABLE
    from purerec.serve.console.simulation import keep_visiting, simulate_history

    model = _with_shelf_labels(load(model_path))
    os.environ[CUSTOMER_SECRET_VARIABLE] = secrets.token_hex(24)  # The demo shop signs its own customers in.

    def visit(port: int) -> None:
        keep_visiting(model, port, on_ready=partial(_open_shop, f"http://127.0.0.1:{port}"))

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The folder is then deleted on SIGTERM too.
    with TemporaryDirectory(prefix="purerec-demo-", ignore_cleanup_errors=True) as name, suppress(KeyboardInterrupt):
        rules, log = Path(name) / "rules.toml", Path(name) / "log"
        rules.write_text(_RULES, encoding="utf-8")
        with show_progress():
            simulate_history(model, rules, RECOMMENDED.name, log, min(len(model.users) // 3, _MAX_VISITS_A_DAY))
        model.save(Path(name) / MODEL)
        config = ServeConfig(Path(name) / MODEL, rules, Path(RECOMMENDED.name), currency="USD")
        typer.echo("Starting the server.", err=True)
        run_server(
            config,
            ListenConfig(port=port, origins=(f"http://127.0.0.1:{port}",)),
            log,
            on_bound=lambda port: Thread(target=visit, args=(port,), daemon=True).start(),
        )


def _with_shelf_labels(model: "Model") -> "Model":
    """Add the prices that were paid, since the data lists none, and complete terse meat names such as "Lean"."""
    import polars as pl

    from purerec.recommender import with_catalogue

    snapshot, name = model.snapshot, pl.col("name")
    paid = pl.Series(snapshot.prices.current if snapshot.prices else snapshot.item_value).fill_nan(None)
    is_terse = pl.col("department").str.starts_with("MEAT") & ~name.str.contains(" ")
    items = model.catalogue.items.with_columns(
        price=paid.fill_null(pl.Series(snapshot.item_value)).round(2),
        name=pl.coalesce(pl.when(is_terse).then(name + " " + pl.col("category").str.to_titlecase()), name),
    )
    return with_catalogue(model, replace(model.catalogue, items=items))


def _open_shop(address: str) -> None:
    typer.echo(f"Open {address}/shop to see the demo shop, and {address}/console for its console.")
    typer.echo("The other visitors are simulated. Stop it with Ctrl-C.")
    if sys.stdout.isatty() and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
        typer.launch(f"{address}/shop")


class _DemoFolder:
    """Replaces only what an earlier demo wrote and nobody has changed since."""

    def __init__(self, path: Path) -> None:
        self.path, record = path, path / _MANIFEST
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Give --out a folder.")
        try:
            self._digests = dict(json.loads(record.read_bytes())) if record.exists() else {}
        except (ValueError, TypeError):
            raise InputError(f"{record} is damaged. Give --out another folder.") from None
        for name in (MODEL, SLATES, REPORT):
            self._check(name)

    def has_model(self, households: int | None) -> bool:
        """Whether an earlier demo of this release fitted one on as many households."""
        made = self._digests.get("households", 0), self._digests.get("release")
        return (self.path / MODEL).exists() and made == (households, __version__)

    def write(self, name: str, writer: Callable[[Path], object], **facts: object) -> None:
        self._check(name)
        writer(self.path / name)
        self._digests |= {name: self._digest(name), **facts}
        (self.path / _MANIFEST).write_text(json.dumps(self._digests), encoding="utf-8")

    def _check(self, name: str) -> None:
        if (self.path / name).exists() and self._digest(name) != self._digests.get(name):
            raise InputError(
                f"{self.path / name} is not as a demo left it, so it stays. Move it, or give --out another folder."
            )

    def _digest(self, name: str) -> str:
        from purerec.recommender.storage import MANIFEST

        file = self.path / name / MANIFEST if name == MODEL else self.path / name
        return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else "not a file"


def _household_examples(result: "Evaluation", slates: "pl.DataFrame") -> list[str]:
    """Show the slates of a light, a medium and a heavy shopper."""
    import numpy as np
    import polars as pl

    from purerec.evaluation import aligned

    model, blocks = result.model, []
    histories = model.snapshot.histories
    purchases = np.diff(histories.offsets)
    ranked = np.argsort(purchases, kind="stable")[np.count_nonzero(purchases == 0) :]
    for user in ranked[len(ranked) * np.arange(1, _HOUSEHOLDS_SHOWN + 1) // (_HOUSEHOLDS_SHOWN + 1)]:
        user_id, bought = model.users["user_id"][int(user)], histories.item[histories.user == user]
        slate = slates.filter(pl.col("user_id") == user_id)
        rows = [["slot", "product", "category", "bought before", "response", "value", "propensity"]]
        for entry, item in zip(slate.iter_rows(named=True), model.catalogue.item_rows(slate["item_id"]), strict=True):
            product = model.catalogue.items.row(int(item), named=True)
            names = product["name"] or entry["item_id"], (product["category"] or "").capitalize()
            numbers = f"{entry['response']:.1%}", f"${entry['value']:.2f}", f"{entry['propensity']:.2f}"
            rows.append([str(entry["slot"]), *names, f"{np.count_nonzero(bought == item)}×", *numbers])
        blocks.append(f"Household {user_id}, with {purchases[user]:,} earlier purchases\n{aligned(rows)}")
    return [*blocks, _LEGEND]


def _page_examples(model: "Model") -> list[str]:
    """What a visitor whom the shop does not know sees in a cart and on a product page."""
    from purerec.evaluation import aligned

    items, blocks = model.catalogue.items.with_columns(buyers=model.snapshot.item_buyers), []
    for placement, heading, categories in _PAGES:
        if placement not in model.placements:
            continue
        context = items.filter(items["category"].is_in(categories)).sort("buyers", maintain_order=True)
        context = context.unique("category", keep="last", maintain_order=True)
        slate = model.recommend("a visitor", _PAGE_SLOTS, seed=_SEED, placement=placement, context=context["item_id"])
        rows = [["slot", "id", "product", "category", "response", "value"]]
        for entry in slate.join(items, on="item_id", maintain_order="left").to_dicts():
            names = entry["item_id"], entry["name"], (entry["category"] or "").capitalize()
            rows.append([str(entry["slot"]), *names, f"{entry['response']:.1%}", f"${entry['value']:.2f}"])
        chosen = [f"{category.lower()} ({name})" for name, category in context.select("name", "category").rows()]
        meaning = model.placement(placement).meaning
        blocks.append(f"{heading} {' and '.join(chosen)}\n{aligned(rows)}\nresponse: {meaning}.")
    return blocks


def _next_steps(out: Path, slates: "pl.DataFrame") -> str:
    from shlex import quote

    return (
        f"Open {out / REPORT} for the full comparison. Every household's slate is in {out / SLATES}. Next, try:\n"
        f"  purerec explain {quote(str(out / MODEL))} --user {slates['user_id'][0]}\n"
        f"  purerec demo --serve --out {quote(str(out))}\n"
        f"  purerec evaluate YOUR_LOG.csv --report report.html"
    )
