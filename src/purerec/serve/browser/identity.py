"""Who a browser is. It cannot choose: a visitor's id is signed by the service, and a customer's by the shop."""

import hmac
import os
import secrets
import time
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from itsdangerous import BadData, Signer, URLSafeTimedSerializer

from purerec.data.ledger import BROWSER_VISITOR, CREDIT_DAYS, NOBODY
from purerec.runtime.errors import InputError
from purerec.serve.access import MAKE_A_KEY

CUSTOMER_SECRET_VARIABLE = "PUREREC_CUSTOMER_SECRET"

_MIN_SECRET_LENGTH = 16
_SLATE_SECONDS, _PAGE_SECONDS = CREDIT_DAYS * 86_400, 12 * 3600


class SlateReceipt(NamedTuple):
    """What a browser was shown. It hands this back, so that it can report clicks only on that."""

    slate_id: str
    block: str
    item_ids: Sequence[str]


class Signatures:
    def __init__(self, secret: str) -> None:
        self._visitors = Signer(secret, salt="visitor", digest_method=sha256)
        self._slates, self._pages = (
            URLSafeTimedSerializer(secret, salt=salt, signer_kwargs={"digest_method": sha256})
            for salt in ("slate", "page")
        )

    def sign_visitor(self, visitor_id: str) -> str:
        return self._visitors.sign(visitor_id).decode()

    def visitor_id(self, signed: str | None) -> str | None:
        try:
            return self._visitors.unsign(signed or "").decode()
        except BadData:
            return None

    def sign_slate(self, receipt: SlateReceipt) -> str:
        return self._slates.dumps(receipt)

    def slate(self, signed: str) -> SlateReceipt | None:
        try:
            return SlateReceipt(*self._slates.loads(signed, _SLATE_SECONDS))
        except BadData:
            return None

    def sign_page(self, page_id: str, user_id: str) -> str:
        return self._pages.dumps([page_id, _digest(user_id)])

    def page_id(self, signed: str | None, user_id: str) -> str | None:
        """None unless the page is this user's."""
        try:
            page_id, owner = self._pages.loads(signed or "", _PAGE_SECONDS)
        except BadData:
            return None
        return page_id if owner == _digest(user_id) else None


def new_visitor_id(has_consent: bool) -> str:
    """Without consent an id lasts for one page. It is then nobody's, so that no experiment or fit counts it."""
    return f"{'' if has_consent else NOBODY}{BROWSER_VISITOR}{secrets.token_hex(12)}"


def read_customer_secrets() -> tuple[str, ...]:
    """Several are all valid, so that one can be replaced with no gap."""
    found = tuple(os.environ.get(CUSTOMER_SECRET_VARIABLE, "").split())
    if any(len(secret) < _MIN_SECRET_LENGTH for secret in found):
        raise InputError(f"{CUSTOMER_SECRET_VARIABLE} needs {_MIN_SECRET_LENGTH} characters or more. {MAKE_A_KEY}")
    return found


def customer_token(user_id: str, expires: int, secret: str) -> str:
    """The token as a shop makes it. It is a plain HMAC, which PHP and template languages have built in."""
    message = f"{user_id}.{expires}"
    return f"{message}.{hmac.new(secret.encode(), message.encode(), sha256).hexdigest()}"


def customer_id(token: str, shop_secrets: Sequence[str]) -> str:
    """Raises an InputError that says why the token is not taken."""
    if not shop_secrets:
        raise InputError(f"the service has no {CUSTOMER_SECRET_VARIABLE}")
    user_id, _, expires = token.rpartition(".")[0].rpartition(".")
    if not (expires.isdecimal() and len(user_id) <= 256):
        raise InputError("it is not of the form ID.EXPIRY.SIGNATURE")
    expected = (customer_token(user_id, int(expires), secret) for secret in shop_secrets)
    if not any(hmac.compare_digest(token.encode(), one.encode()) for one in expected):
        raise InputError("its signature is wrong")
    if int(expires) < time.time():
        raise InputError("it has expired")
    return user_id


def _digest(user_id: str) -> str:
    return sha256(user_id.encode()).hexdigest()[:24]
