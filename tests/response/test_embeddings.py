"""What every embedding model must do."""

from typing import get_args

import numpy as np
import pytest

from purerec.data import read_dataset
from purerec.response import ModelName, Timeline, embedding_model
from tests.shop import make_shop

USERS, ITEMS = 120, 240


@pytest.mark.parametrize("name", [*get_args(ModelName), "own"])
def test_the_contract(name):
    events, items, users = make_shop(users=USERS)
    timeline = Timeline.of(read_dataset(events.filter(events["user_id"] != "u000"), items, users), 0)
    own = tuple(np.eye(8, dtype=np.float32)[np.arange(count) % 8] for count in (USERS, ITEMS))
    past = timeline.past(1)
    histories = timeline.histories(past, 1)
    fitted, again = (
        embedding_model(own if name == "own" else name, timeline, False, 0).fit(past, histories, None) for _ in range(2)
    )

    size = fitted.items.shape[1]
    for vectors, rows, repeated in ((fitted.users, USERS, again.users), (fitted.items, ITEMS, again.items)):
        assert (vectors.shape, vectors.dtype, vectors.flags.c_contiguous) == ((rows, size), np.float32, True)
        assert np.isfinite(vectors).all()
        assert np.array_equal(vectors, repeated)
    assert not fitted.users[0].any()
    folded = np.array([fitted.fold_in_user(histories, user) for user in range(1, USERS)])
    for vectors in (fitted.users[1:], folded):
        favourite = (vectors @ fitted.items.T).reshape(USERS - 1, -1, 8).mean(axis=1).argmax(axis=1)
        assert (favourite == np.arange(1, USERS) % 8).mean() > 0.8
