"""`compare`, on an experiment as the store has it, in a bounded amount of memory."""

from dataclasses import dataclass

import polars as pl

from purerec.data import Kind, SlateLog
from purerec.data.ledger import LedgerScope, People, read_ledger
from purerec.data.logs import FEEDBACK_FIELDS, user_digest
from purerec.data.store import DAY, SECOND, now
from purerec.evaluation import Comparison, compare_arms, has_outcomes
from purerec.recommender import WITHIN_SLATE
from purerec.report import Chart, lifts
from purerec.serve.console.mirror import Served

_MAX_USERS = 200_000
_MAX_USERS_WITH_CANDIDATES = 50_000  # Those take some kilobytes each.


@dataclass(frozen=True)
class Analysis:
    """
    users, analysed: how many the experiment has, and how many of those were compared.
    seconds: from its first user to its last.
    """

    result: Comparison
    chart: Chart | None
    users: int
    analysed: int
    seconds: float


def analyse(served: Served, label: str) -> Analysis:
    store = served.live.store
    count, first, last = store.experiments().get(label, (0, now(), now()))
    # The within-slate experiment says nothing without its candidates.
    limit = _MAX_USERS_WITH_CANDIDATES if label == WITHIN_SLATE.label else _MAX_USERS
    share, people = limit / max(count, limit), People.of([store])
    chunks = store.unit_chunks(label, with_candidates=min(count, limit) <= _MAX_USERS_WITH_CANDIDATES)
    units = pl.concat(chunk.filter(_sampled(chunk["unit_id"], share)) for chunk in chunks)
    units = units.with_columns(
        pl.col("time").cast(pl.Datetime("us", "UTC")), user_id="unit_id", experiment=pl.lit(label)
    )
    accounts = people.merges.join(units, on="user_id", how="semi")["account"]
    wanted = pl.concat([units["unit_id"], accounts]).implode()
    scope = LedgerScope(Kind.PURCHASE, keep=None if share == 1 else lambda ids: ids.is_in(wanted))
    model = served.deployment.model
    orders = model.recent_orders if model.recent_orders and model.recent_orders.since <= first else None
    if orders and orders.lines.select(pl.max("time")).item() < first - DAY:  # The last fit came before the experiment.
        orders = None
    ledger = read_ledger([store], items=model.catalogue.table, orders=orders, scope=scope)
    log = people.known_in(SlateLog("The experiment", units, FEEDBACK_FIELDS.to_frame(), ()), model.catalogue.user_ids)
    if has_outcomes(ledger, first):
        result = compare_arms(log, ledger)
    else:
        largest = units.filter(~pl.col("holdout")).sort("arm_share", "arm")["arm"].tail(1)
        metric = "value" if (ledger.feedback["event"] == "purchase").any() else "clicks"
        result = compare_arms(log, ledger, metric=metric, control=next(iter(largest), None))  # type: ignore[arg-type]
    chart = lifts(result) if result.compared and result.split_ok is not False else None
    analysed = len(log.rows)
    return Analysis(result, chart, analysed if share == 1 else count, analysed, (last - first) / SECOND)


def _sampled(unit_ids: pl.Series, share: float) -> pl.Series | bool:
    """The same units on every replica, whatever their arms."""
    if share == 1:
        return True
    return pl.Series([int(user_digest(unit_id)[:8], 16) < share * 16**8 for unit_id in unit_ids], dtype=pl.Boolean)
