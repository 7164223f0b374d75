"""Each user's random number and slate id, by hashing, so that neither depends on threads, batches or other users."""

import json
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from purerec.runtime.arrays import Floats


def _digests(salt: str, user_ids: Iterable[str], size: int) -> Iterable[bytes]:
    # The salt is a JSON array, which ends unambiguously, so no two (salt, user) pairs hash the same bytes.
    salted = blake2b(salt.encode(), digest_size=size)
    for user_id in user_ids:
        digest = salted.copy()
        digest.update(user_id.encode())
        yield digest.digest()


def user_uniforms(seed: int, user_ids: Iterable[str]) -> Floats:
    """(users,) in [0, 1). Plans that share a seed share these, which pairs their draws."""
    digests = _digests(f"[{int(seed)}]", user_ids, 8)
    return np.array([(int.from_bytes(digest, "little") >> 11) * 2.0**-53 for digest in digests])


def slate_ids(seed: int, fingerprint: str, user_ids: Iterable[str], context: str = "") -> list[str]:
    """
    96-bit ids. `fingerprint` stands for the model and settings, and `context` for all else that shapes the slate, such
    as a request's exclusions. The leading letter stops other programs from reading an id as a number.
    """
    salt = f"[{int(seed)}, {json.dumps(fingerprint)}, {json.dumps(context)}]"
    return ["s" + digest.hex() for digest in _digests(salt, user_ids, 12)]
