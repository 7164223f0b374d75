"""A model's folder survives damage, crashes and saves at once, and keeps the model before."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.cli.commands.rollback import rollback
from purerec.data.logs import user_digest
from purerec.recommender.storage import erase_users, roll_back

VERSION_1 = Path(__file__).parents[1] / "stored/v1/model"


@pytest.fixture
def copy(model_path, tmp_path):
    return shutil.copytree(model_path, tmp_path / "copy.purerec")


def marked(model, influence):
    return replace(model, influences={"home": influence})


def test_a_model_is_plain_arrays_and_tables(model_path):
    assert {file.suffix for file in model_path.rglob("[!.]*") if file.is_file()} == {".json", ".npy", ".parquet"}


@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_damage_to_any_file_is_refused(copy, harm):
    for file in [file for file in copy.rglob("[!.]*") if file.is_file()]:
        content = file.read_bytes()
        middle = len(content) // 2
        if harm == "delete":
            file.unlink()
        else:
            file.write_bytes(
                content[:middle] + (b"" if harm == "cut" else bytes([content[middle] ^ 1]) + content[middle + 1 :])
            )
        with pytest.raises(purerec.ModelError, match=r"damaged|not a purerec model|no model"):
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
    marked(opened, 0.37).save(copy)
    assert purerec.load(copy).influence == 0.37
    assert (copy / "notes.txt").read_text() == "mine"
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


def test_saves_at_once_and_loads_meanwhile_always_find_a_whole_model(model, copy):
    marks = [0.1, 0.2, 0.3] * 3
    with ThreadPoolExecutor(3) as pool:
        saves = [pool.submit(marked(model, mark).save, copy) for mark in marks]
        while not all(save.done() for save in saves):
            assert purerec.load(copy).influence in (model.influence, *marks)
    assert [save.result() for save in saves] == [None] * 9
    assert purerec.load(copy).influence in marks
    assert len(list(copy.glob("parts-*"))) == 4


def test_a_load_whose_parts_are_deleted_under_it_takes_the_new_model(model, copy, monkeypatch):
    def overtaken(*arguments, **keywords):
        monkeypatch.undo()
        for mark in (0.5, 0.4, 0.3, 0.2):
            marked(model, mark).save(copy)
        return np.load(*arguments, **keywords)

    monkeypatch.setattr(np, "load", overtaken)
    assert purerec.load(copy).influence == 0.2


def test_what_a_killed_first_save_leaves_is_cleared_by_the_next(model, copy):
    (copy / ".manifest.json.k3j_x1").mkdir()
    (copy / "lost+found").mkdir()
    (copy / "manifest.json").unlink()
    with pytest.raises(purerec.ModelError, match="There is no model"):
        purerec.load(copy)
    model.save(copy)
    assert sorted(entry.name[:5] for entry in copy.iterdir()) == [".lock", "lost+", "manif", "parts"]


def test_everything_is_on_disk_before_the_manifest_names_it(model, tmp_path, monkeypatch):
    folder, early, late = tmp_path / "new", set(), set()
    monkeypatch.setattr(
        os, "fsync", lambda fd: (late if (folder / "manifest.json").exists() else early).add(os.fstat(fd).st_ino)
    )
    model.save(folder)
    assert early >= {entry.stat().st_ino for entry in [folder, *folder.rglob("[!.]*")]}
    assert late == {folder.stat().st_ino, tmp_path.stat().st_ino}


def test_loading_writes_nothing(copy):
    (copy / ".lock").unlink()
    before = sorted(copy.rglob("*"))
    purerec.load(copy)
    assert sorted(copy.rglob("*")) == before


def test_rollback_swaps_with_the_last_different_model(model, copy):
    with pytest.raises(purerec.ModelError, match="no previous model"):
        roll_back(copy)
    for mark in (0.1, 0.2, 0.2):
        marked(model, mark).save(copy)
    for mark in (0.1, 0.2):
        rollback(copy)
        assert purerec.load(copy).influence == mark


def test_three_earlier_models_are_kept_and_going_back_can_be_undone(model, copy, capsys):
    for mark in (0.1, 0.2, 0.3, 0.4):
        marked(model, mark).save(copy)
    assert len(list(copy.glob("parts-*"))) == 4
    for steps, mark in ((3, 0.1), (1, 0.4), (3, 0.2), (3, 0.3)):
        rollback(copy, steps)
        assert purerec.load(copy).influence == mark
    with pytest.raises(purerec.InputError, match="keeps 3"):
        rollback(copy, 4)
    capsys.readouterr()
    rollback(copy, only_list=True)
    assert capsys.readouterr().out.count(f"whose log ends at {model.end:%Y-%m-%d %H:%M}") == 3
    assert purerec.load(copy).influence == 0.3


def test_an_erasure_holds_in_every_kept_model(model, copy):
    for mark in (0.1, 0.2, 0.3):
        marked(model, mark).save(copy)
    erase_users(copy, [user_digest("u007")])
    tables = list(copy.rglob("catalogue.users.parquet"))
    assert len(tables) == 4 and not any("u007" in pl.read_parquet(table)["user_id"] for table in tables)
    for mark in (model.influence, 0.1, 0.2):
        roll_back(copy, 3)
        assert (purerec.load(copy).influence, len(purerec.load(copy).users)) == (mark, len(model.users) - 1)


def test_a_damaged_model_can_be_rolled_back_and_is_never_rolled_back_to(model, copy):
    def damage_current():
        parts = json.loads((copy / "manifest.json").read_text())["body"]["parts"]
        next((copy / parts).iterdir()).write_bytes(b"")

    marked(model, 0.1).save(copy)
    damage_current()
    marked(model, 0.2).save(copy)
    damage_current()
    roll_back(copy)
    with pytest.raises(purerec.ModelError, match="damaged"):
        roll_back(copy)
    assert purerec.load(copy).influence == model.influence


def test_a_version_1_folder_is_replaced_and_restored(model, tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "old")
    old = purerec.load(folder)
    model.save(folder)
    assert purerec.load(folder).fingerprint == model.fingerprint
    roll_back(folder)
    assert purerec.load(folder).fingerprint == old.fingerprint != model.fingerprint
