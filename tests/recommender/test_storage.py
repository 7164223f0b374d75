import json
import shutil

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import purerec
from purerec.recommender.storage.records import take_apart


@pytest.fixture
def copy(model_path, tmp_path):
    return shutil.copytree(model_path, tmp_path / "copy.purerec")


def test_a_loaded_model_gives_the_same_rows(model, model_path):
    loaded = purerec.load(model_path)
    assert repr(loaded) == repr(model)
    assert take_apart(loaded)[0] == take_apart(model)[0]
    assert_frame_equal(loaded.recommend(seed=1, influence=1), model.recommend(seed=1, influence=1), check_exact=True)


def test_a_model_is_plain_arrays_and_tables(model_path):
    assert {file.suffix for file in model_path.rglob("*") if file.is_file()} == {".json", ".npy", ".parquet"}


@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_damage_to_any_file_is_refused(copy, harm):
    for file in [file for file in copy.rglob("*") if file.is_file()]:
        content = file.read_bytes()
        middle = len(content) // 2
        if harm == "delete":
            file.unlink()
        else:
            file.write_bytes(
                content[:middle] + (b"" if harm == "cut" else bytes([content[middle] ^ 1]) + content[middle + 1 :])
            )
        with pytest.raises(purerec.ModelError, match=r"damaged|not a purerec model"):
            purerec.load(copy)
        file.write_bytes(content)


def test_a_newer_model_is_refused(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(purerec.ModelError, match="newer purerec"):
        purerec.load(copy)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_saving_never_touches_what_is_not_a_model(model, tmp_path, name):
    (tmp_path / name).write_text("{}")
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(purerec.InputError, match="left as it is"):
            model.save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "{}")]


def test_saving_again_replaces_the_model_and_keeps_other_files(copy):
    (copy / "notes.txt").write_text("mine")
    opened = purerec.load(copy)
    opened.with_measured_influence(0.37, 0.2, 0.5).save(copy)
    assert purerec.load(copy).influence == 0.37
    assert len(list(copy.iterdir())) == 3
    assert len(opened.recommend("u001", seed=0)) == 10


def test_a_failed_save_leaves_things_as_they_were(model, copy, monkeypatch):
    def full_disk(*arguments, **keywords):
        raise OSError("No space left on device")

    before = sorted(copy.parent.rglob("*"))
    monkeypatch.setattr(np, "save", full_disk)
    for path in (copy, copy.with_name("new.purerec")):
        with pytest.raises(OSError, match="No space"):
            model.save(path)
    assert sorted(copy.parent.rglob("*")) == before
    assert purerec.load(copy).fingerprint == model.fingerprint
