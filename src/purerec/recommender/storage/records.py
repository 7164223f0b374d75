"""What is stored of a model, key by key. The keys are the format: the classes and their fields may change freely.

A record is a dict of JSON values, arrays, tables and other records. Only the classes named here are ever built from
one, so a stored model cannot run code. To add, drop or change a key, see `migrations.py`.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from purerec import response
from purerec.data import Export, UserSample
from purerec.data.ledger import RecentOrders
from purerec.data.store import StorePosition
from purerec.policy import Display
from purerec.recommender import lift
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.fitted import FittedModel
from purerec.recommender.storage.migrations import Record, migrate
from purerec.recommender.variants import Variants
from purerec.response import placements
from purerec.uncertainty import Gaussians

Part = np.ndarray | pl.DataFrame


class Codec(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def record(kind: Callable[..., object], *plain: str, renamed: Mapping[str, str] | None = None, **coded: Codec) -> Codec:
    """`plain` keys hold JSON values, arrays or tables. Any key may hold None. `renamed` maps a key to its field."""
    codecs = dict.fromkeys(plain, Codec(lambda value: value, lambda value: value)) | coded
    entries = [(key, (renamed or {}).get(key, key), codec) for key, codec in codecs.items()]
    return Codec(
        lambda value: {key: _unless_none(codec.write, getattr(value, field)) for key, field, codec in entries},
        lambda stored: kind(**{field: _unless_none(codec.read, stored[key]) for key, field, codec in entries}),
    )


def each(codec_of: Callable[[Any], Codec]) -> Codec:
    """A dict with text keys, each of which has its codec."""
    return Codec(
        lambda values: {key: codec_of(key).write(value) for key, value in values.items()},
        lambda stored: {key: codec_of(key).read(value) for key, value in stored.items()},
    )


def in_order(codec: Codec) -> Codec:
    """A list of records, under their numbers."""
    return Codec(
        lambda values: {str(number): codec.write(value) for number, value in enumerate(values)},
        lambda stored: [codec.read(stored[str(number)]) for number in range(len(stored))],
    )


def head(features: tuple[str, ...]) -> Codec:
    """A head keeps its features' names, and is loaded in the order that they have today."""
    keys = "intercept", "weights", "bounds", "split_feature", "split_threshold", "leaves"
    stored = record(response.Head, *keys, features=Codec(list, tuple))
    return Codec(stored.write, lambda written: stored.read(written).arranged(features))


def columns(names: tuple[str, ...]) -> Codec:
    """A matrix with named columns. One that is newer than the model, and so unused by its heads, is loaded as zeros."""

    def read(stored: Record) -> np.ndarray:
        if tuple(stored["names"]) == names:
            return stored["values"]
        values = np.zeros((len(stored["values"]), len(names)), np.float32)
        values[:, list(map(names.index, stored["names"]))] = stored["values"]
        return values

    return Codec(lambda values: {"names": list(names), "values": values}, read)


EMBEDDINGS = record(
    response.Embeddings,
    *("users", "items", "gram", "lift"),
    head=record(response.MlpHead, "user_weights", "item_weights", "bias", "output"),
    renamed={"lift": "projection"},
)
SPARSE = record(response.Sparse, "offsets", "column", "weight")
HISTORIES = record(response.Histories, "offsets", "item", "time", "kind")
NEIGHBOURS = record(response.Neighbours, "offsets", "item", "similarity")
SNAPSHOT = record(
    response.Snapshot,
    *("user_group", "user_unclicked", "group_vectors", "category_shares"),
    *("item_category", "item_buyers", "item_has_vector", "item_value", "item_known", "item_anchors"),
    histories=HISTORIES,
    prompted=HISTORIES,
    guests=HISTORIES,
    embeddings=EMBEDDINGS,
    neighbours=NEIGHBOURS,
    next_items=record(response.NextItems, "vectors", "inverse_length", "bias", successors=NEIGHBOURS),
    content=record(response.ContentIndex, "learnt", terms=SPARSE, items=SPARSE),
    prices=record(response.Prices, "current", "demand", "elasticity", "quantity"),
    quantities=record(response.Quantities, "users", "items"),
    rejected=record(response.ItemLists, "offsets", "items"),
    item_features=columns(response.ITEM_FEATURES),
    item_clusters=record(response.Clusters, "centres", "of_item"),
)
STAGE = record(response.StageHead, "affinity_slope", head=head(response.FEATURES))
RESPONDER = record(
    response.Responder,
    signal=record(response.Signal, "per_impression", "funnel", "repeats"),
    snapshot=SNAPSHOT,
    heads=record(response.Heads, activity=head(response.USER_FEATURES), engagement=STAGE, conversion=STAGE),
)
LEARNT = {
    name: record(
        placements.LearntPlacement,
        "meaning",
        "repeats",
        "table",
        "min_affinity",
        head=head(placements.features_of(name)),
    )
    for name in placements.CONTEXT_NAMES
}
PAIR_TABLE = record(
    placements.PairTable, "offsets", "item", "strengths", "ordered", item_features=columns(placements.ITEM_FEATURES)
)
PLACEMENTS = record(
    placements.Placements,
    "unsupported",
    learnt=each(LEARNT.__getitem__),
    tables=each(lambda name: PAIR_TABLE),
    content=record(
        placements.Content,
        *("usual_price", "log_price", "by_price", "price_rank", "family", "near_copies", "dormant"),
        terms=SPARSE,
        named=SPARSE,
        best_sellers=SPARSE,
    ),
)
TIME = Codec(datetime.isoformat, datetime.fromisoformat)
PRIOR = record(lift.LiftPrior, "for_all", "if_unsure", "halfway")
BASIS = record(lift.Basis, "knots", "categories", prior=PRIOR)
EVIDENCE = record(lift.Evidence, "information", "score", "totals", "responses", basis=BASIS)
LOSS_BASIS = record(lift.LossBasis, "sources", "categories")
LOSS_EVIDENCE = record(lift.LossEvidence, "information", "score", "amounts", "gains", "showings", basis=LOSS_BASIS)
MEASUREMENT = record(
    lift.Measurement, "experiments", "slates", first=TIME, last=TIME, evidence=EVIDENCE, losses=LOSS_EVIDENCE
)
LIFT = record(
    lift.Lift,
    *("coefficients", "covariance", "verdict"),
    basis=BASIS,
    measurements=in_order(MEASUREMENT),
    losses=record(lift.Losses, "coefficients", "covariance", basis=LOSS_BASIS),
)
CATALOGUE = record(
    Catalogue,
    *("users", "items", "aliases"),
    variants=record(Variants, "rows", "item", "sales", chosen=record(response.ItemLists, "offsets", "items")),
    export=record(Export, "time", "is_catalogue", "has_stock"),
)
SAMPLE = record(UserSample, "share", "users", "events", "memory")
MODEL = record(
    FittedModel,
    *("objective", "closures", "placement_arrays", "influences", "cautions", "log_problems", "fingerprint"),
    end=TIME,
    store_positions=in_order(record(StorePosition, "store_id", "event", "received")),
    recent_orders=record(RecentOrders, "lines", "since", "zoned"),
    horizon=Codec(timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    catalogue=CATALOGUE,
    responder=RESPONDER,
    gaussians=record(Gaussians, "cell_of", "means", "covariances", "item_covariance", "cell_means", "personal"),
    display=record(Display, "a", "b"),
    placement_models=PLACEMENTS,
    lift_priors=each(lambda name: PRIOR),
    lift=each(lambda name: LIFT),
)


def to_record(model: FittedModel) -> tuple[Record, dict[str, Part]]:
    """The model's record with a file name in place of each array and table, and those parts by name."""
    parts: dict[str, Part] = {}

    def outline(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, Part):
            name = ".".join((*path, "npy" if isinstance(value, np.ndarray) else "parquet"))
            parts[name] = value
            return {"file": name}
        return {key: outline(entry, (*path, key)) for key, entry in value.items()} if isinstance(value, dict) else value

    # Only a sampled model has this key, and a release that does not know it can still serve the model.
    sample = {"sample": SAMPLE.write(model.sample)} if model.sample else {}
    return outline(MODEL.write(model) | sample, ()), parts


def from_record(outline: Record, version: int, read_part: Callable[[str], Part]) -> FittedModel:
    def filled(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return read_part(value["file"]) if value.keys() == {"file"} else {key: filled(value[key]) for key in value}

    model = MODEL.read(migrate(filled(outline), version))
    return replace(model, sample=SAMPLE.read(outline["sample"])) if "sample" in outline else model


def fingerprint(model: FittedModel) -> str:
    """A digest of all that is stored, but for the model's present fingerprint and the time of its items table."""
    outline, parts = to_record(model)
    outline["catalogue"]["export"]["time"] = None
    digest = hashlib.sha256(json.dumps(outline | {"fingerprint": ""}, sort_keys=True).encode())
    for _, part in sorted(parts.items()):
        digest.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else part.write_csv().encode())
    return digest.hexdigest()[:32]


def _unless_none(convert: Callable[[Any], Any], value: object) -> object:
    return None if value is None else convert(value)
