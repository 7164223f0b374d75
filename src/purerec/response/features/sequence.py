"""The kernels that apply `NextItems`: what tends to follow a user's latest items."""

import numpy as np

from purerec.policy import prefetch_row, row_dot
from purerec.response.embeddings.softmax import MAX_AGE, MAX_CONTEXT, SHARPNESS
from purerec.response.features.profile import FOLLOWS, MAX_FOLLOWED, Profile, row_for
from purerec.response.features.table import ROW
from purerec.response.snapshot import NextItems
from purerec.response.user_states import UserStates
from purerec.runtime.arrays import Floats32, Ints32
from purerec.runtime.jit import leaf

_WHOLE, _LATEST = range(2)  # the rows of `Profile.context`


@leaf
def read_sequence(profile: Profile, states: UserStates, user: int, model: NextItems) -> None:
    """Fill `context` with the directions of the user's history and of its latest time, and `near` with successors."""
    context, successors, stop, age = profile.context, model.successors, states.stops[user], 0
    context[:] = 0
    for event in range(stop - 1, max(states.starts[user], stop - MAX_CONTEXT) - 1, -1):
        age += event < stop - 1 and states.time[event] != states.time[event + 1]
        if age == MAX_AGE:
            break
        item, weight = states.item[event], np.float32(1 / (1 + age))
        vector = model.vectors[item]
        for dimension in range(len(vector)):
            context[_WHOLE, dimension] += weight * vector[dimension]
        if age == 0:
            for dimension in range(len(vector)):
                context[_LATEST, dimension] += vector[dimension]
        if stop - event <= MAX_FOLLOWED:
            for link in range(successors.offsets[item], successors.offsets[item + 1]):
                profile.near[row_for(profile, successors.item[link]), FOLLOWS] += weight * successors.similarity[link]
    for row in range(2):
        scale = np.float32(1 / (np.sqrt(row_dot(context, row, context, row)) + 1e-9))
        for dimension in range(context.shape[1]):
            context[row, dimension] *= scale


@leaf
def write_sequence_features(profile: Profile, model: NextItems, items: Ints32, out: Floats32, start: int) -> None:
    """`profile.places` has the items' rows."""
    if not len(model.bias):
        for column in range(start, start + len(items)):
            out[ROW.follows, column] = 1
            out[ROW.next_match, column] = out[ROW.next_match_latest, column] = out[ROW.next_logit, column] = 0
        return
    for item in items:
        prefetch_row(model.vectors, item)
    for place, item in enumerate(items):
        match = row_dot(model.vectors, item, profile.context, _WHOLE) * model.inverse_length[item]
        latest = row_dot(model.vectors, item, profile.context, _LATEST) * model.inverse_length[item]
        out[ROW.follows, start + place] = 1 + 10 * profile.near[profile.places[place], FOLLOWS]
        out[ROW.next_match, start + place], out[ROW.next_match_latest, start + place] = match, latest
        out[ROW.next_logit, start + place] = SHARPNESS * match + model.bias[item]
