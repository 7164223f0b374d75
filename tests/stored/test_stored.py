import json

import pytest

import purerec
from tests.stored.record import STORED, VARIANTS, results, variant_results

RELEASED = sorted(STORED.glob("v[0-9]*"))


def recorded(path):
    return pytest.approx(json.loads(path.read_text()), rel=1e-3)


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_what_a_release_stored_gives_the_same_results(folder):
    assert results(folder) == recorded(folder / "results.json")


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_so_do_its_optional_parts_and_once_saved_again(folder, name, tmp_path):
    assert variant_results(folder, name) == recorded(folder / f"{name}.json")
    purerec.load(folder / name).save(tmp_path / name)
    assert variant_results(tmp_path, name) == recorded(folder / f"{name}.json")
