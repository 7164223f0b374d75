import json
import shutil

import psycopg
import pytest

import purerec
from tests.stored.record import VARIANTS
from tests.stored.results import READERS, STORED, store_results, variant_results


def files(*names):
    found = sorted(path for name in names for path in STORED.glob(f"v[0-9]*/{name}.json"))
    return pytest.mark.parametrize("path", found, ids=lambda path: f"{path.parent.name}-{path.stem}")


def recorded(path):
    found = json.loads(path.read_text())
    return {key: pytest.approx(value, rel=1e-3) if isinstance(value, float) else value for key, value in found.items()}


@pytest.fixture
def folder(path, tmp_path):
    """A copy, since a store is upgraded in place when it is opened."""
    return shutil.copytree(path.parent, tmp_path / "release")


@files(*READERS)
def test_what_a_release_stored_gives_the_same_results(path, folder):
    assert READERS[path.stem](folder) == recorded(path)


@files("slates", "placements", "products")
def test_so_do_its_models_once_saved_again(path, tmp_path):
    name = "products" if path.stem == "products" else "model"
    purerec.load(path.parent / name).save(tmp_path / name)
    assert READERS[path.stem](tmp_path) == recorded(path)


@files(*VARIANTS)
def test_so_do_its_optional_parts_and_once_saved_again(path, tmp_path):
    assert variant_results(path.parent, path.stem) == recorded(path)
    purerec.load(path.parent / path.stem).save(tmp_path / path.stem)
    assert variant_results(tmp_path, path.stem) == recorded(path)


@files("store-sqlite")
def test_so_does_its_sqlite_store(path, folder):
    assert store_results(folder / "model", folder / "log") == recorded(path)


@files("store-postgres")
def test_so_does_its_postgres_store(path, folder, postgres, tmp_path):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute((folder / "store.sql").read_text())
    assert store_results(folder / "model", tmp_path / "log", url) == recorded(path)
