"""Each user's random number and slate id, by hashing, so that neither depends on threads, batches or other users."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import repeat
from json.encoder import encode_basestring_ascii as _quoted

import numpy as np

from purerec.runtime.arrays import Floats


def _digest(salt: str, user_id: str, size: int) -> bytes:
    # The salt is a JSON array, which ends unambiguously, so no two (salt, user) pairs hash the same bytes.
    return blake2b((salt + user_id).encode(), digest_size=size).digest()


def user_uniforms(seed: int | list[int], user_ids: Iterable[str]) -> Floats:
    """(users,) in [0, 1), from one seed or each user's own. Plans that share a seed have paired draws."""
    salts = [f"[{one:d}]" for one in seed] if isinstance(seed, list) else repeat(f"[{int(seed)}]")
    words = np.frombuffer(b"".join(map(_digest, salts, user_ids, repeat(8))), "<u8")
    return (words >> 11) * 2.0**-53


def slate_id(seed: int, fingerprint: str, user_id: str, context: str = "") -> str:
    """
    A 96-bit id. `fingerprint` stands for the model and settings, and `context` for all else that shapes the slate, such
    as a request's exclusions. The leading letter stops other programs from reading an id as a number.
    """
    return "s" + _digest(f"[{int(seed)}, {_quoted(fingerprint)}, {_quoted(context)}]", user_id, 12).hex()
