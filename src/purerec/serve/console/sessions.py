"""Signing in to the console, and out again."""

import hmac
import secrets
from collections.abc import Mapping
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from itsdangerous import BadSignature, TimestampSigner

from purerec.data.store import SECOND, Store, now
from purerec.serve.access import Keys

SESSION_SECONDS = 12 * 3600
API_KEY_HOLDER, NO_HOLDER = "Someone with the API key", "Someone at the server"


class Session(NamedTuple):
    """The `id` is empty for a visitor who did not have to sign in."""

    id: str
    holder: str


class Sessions:
    """A cookie is signed with its key, so every worker accepts it, and taking the key away ends it.

    The store has those that were signed out. Any method that reads it may raise `StoreError`.
    """

    def __init__(self, store: Store, holders: Mapping[str, str]) -> None:
        self._store, self._holders, self._keys = store, holders, Keys(holders)
        self._signers = {key: TimestampSigner(key, salt="console", digest_method=sha256) for key in holders}

    @property
    def are_needed(self) -> bool:
        return bool(self._holders)

    def start(self, key: str) -> str | None:
        """The cookie, or None for a wrong key."""
        return self._signers[key].sign(secrets.token_hex(16)).decode() if self._keys.accept(key) else None

    def find(self, cookie: str) -> Session | None:
        if not self.are_needed:
            return Session("", NO_HOLDER)
        for key, signer in self._signers.items():
            try:
                session_id = signer.unsign(cookie, SESSION_SECONDS).decode()
            except BadSignature:
                continue
            return None if self._store.session_has_ended(session_id) else Session(session_id, self._holders[key])
        return None

    def end(self, session: Session) -> None:
        self._store.end_session(session.id, now() + SESSION_SECONDS * SECOND)

    def form_token(self, session: Session) -> str:
        """Every form carries it. Another site can make a browser post a form, but cannot read this."""
        return hmac.new((session.id or self._secret).encode(), b"console form", sha256).hexdigest()

    def is_own_form(self, session: Session, token: str) -> bool:
        return hmac.compare_digest(token.encode(), self.form_token(session).encode())

    @cached_property
    def _secret(self) -> str:
        return self._store.signing_secret()
