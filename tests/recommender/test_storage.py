from polars.testing import assert_frame_equal

import purerec
from purerec.recommender.storage.records import take_apart


def test_a_loaded_model_gives_the_same_rows(model, model_path):
    loaded = purerec.load(model_path)
    assert repr(loaded) == repr(model)
    assert take_apart(loaded)[0] == take_apart(model)[0]
    assert_frame_equal(loaded.recommend(seed=1, influence=1), model.recommend(seed=1, influence=1), check_exact=True)
