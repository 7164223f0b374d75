"""Each user's random number and slate id, by hashing, so that neither depends on threads, batches or other users."""

import json
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from purerec.runtime.arrays import Floats


def _digests(salt: list[int | str], user_ids: Iterable[str], size: int) -> Iterable[bytes]:
    # JSON ends unambiguously, so no two (salt, user) pairs hash the same bytes.
    salted = blake2b(json.dumps(salt).encode(), digest_size=size)
    for user_id in user_ids:
        digest = salted.copy()
        digest.update(user_id.encode())
        yield digest.digest()


def user_uniforms(seed: int, user_ids: Iterable[str]) -> Floats:
    """(users,) in [0, 1). Plans that share a seed share these, which pairs their draws."""
    words = np.frombuffer(b"".join(_digests([int(seed)], user_ids, 8)), "<u8")
    return (words >> 11) * 2.0**-53


def slate_ids(seed: int, fingerprint: str, user_ids: Iterable[str], context: str = "") -> list[str]:
    """
    96-bit ids. `fingerprint` stands for the model and settings, and `context` for all else that shapes the slate, such
    as a request's exclusions. The leading letter stops other programs from reading an id as a number.
    """
    return ["s" + digest.hex() for digest in _digests([int(seed), fingerprint, context], user_ids, 12)]
