import dataclasses

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from threadpoolctl import threadpool_limits

import purerec
from purerec.recommender import storage
from purerec.recommender.storage.records import MODEL
from tests.stored.record import STORED, VARIANTS


def assert_same(ours, theirs):
    """Field by field, so that a field with no key in the record is caught."""
    if dataclasses.is_dataclass(ours):
        for field in dataclasses.fields(ours):
            assert_same(getattr(ours, field.name), getattr(theirs, field.name))
    elif isinstance(ours, tuple | list | dict):
        for place in ours if isinstance(ours, dict) else range(len(theirs)):
            assert_same(ours[place], theirs[place])
    elif isinstance(ours, pl.DataFrame):
        assert_frame_equal(ours, theirs)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_loaded_model_is_the_saved_one(model, model_path):
    assert_same(storage.read(model_path), model)
    loaded = purerec.load(model_path)
    assert storage.fingerprint(loaded) == loaded.fingerprint
    assert_frame_equal(loaded.recommend(seed=1, influence=1), model.recommend(seed=1, influence=1), check_exact=True)


@pytest.mark.parametrize("name", VARIANTS)
def test_optional_parts_survive_a_record(name):
    model = storage.read(STORED / "v1" / name)
    assert_same(MODEL.read(MODEL.write(model)), model)


def test_the_order_of_stored_features_does_not_matter(model):
    stored = MODEL.write(model)
    head, items = stored["responder"]["heads"]["engagement"]["head"], stored["responder"]["snapshot"]["item_features"]
    assert len(head["leaves"])
    head["split_feature"] = len(head["features"]) - 1 - head["split_feature"]
    for key, value in head.items():
        head[key] = value[::-1] if key in ("features", "weights", "bounds") else value
    items.update(names=items["names"][::-1], values=items["values"][:, ::-1])
    assert_same(MODEL.read(stored).responder, model.responder)


def test_the_fingerprint_does_not_depend_on_the_number_of_threads(shop, model, monkeypatch):
    for module in ("runtime.threads", "response.embeddings.als"):
        monkeypatch.setattr(f"purerec.{module}.available_threads", lambda: 3)
    with threadpool_limits(3, "blas"):
        assert purerec.fit(*shop).fingerprint == model.fingerprint
