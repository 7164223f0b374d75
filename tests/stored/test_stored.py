import json

import pytest

from purerec.recommender.storage import FORMAT_VERSION
from tests.stored.record import STORED, results


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_what_a_release_stored_gives_the_same_results(version):
    folder = STORED / f"v{version}"
    assert results(folder) == pytest.approx(json.loads((folder / "results.json").read_text()), rel=1e-3)
