"""How much one network address may do. Visitors' ids cost nothing, so no limit can rest on them."""

import math
import os
import time
from dataclasses import dataclass, field
from ipaddress import IPv6Address, IPv6Network, ip_address, ip_network

from cachetools import TTLCache
from limits import parse

from purerec.runtime.errors import InputError, PurerecError

RATE_VARIABLE, PROXIES_VARIABLE = "PUREREC_BROWSER_RATE", "PUREREC_PROXIES"

_DEFAULT_RATE = "600/minute"  # blocks and events
_ORDERS_AN_HOUR = 30
_VISITORS_IN_FITS, _EVENTS_IN_FITS = 3, 200  # of one address in a day
_MAX_ADDRESSES = 100_000  # of about 400 bytes each
_OWN_NETWORKS = ["127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1/128", "fc00::/7"]


class RateLimitError(PurerecError):
    def __init__(self, seconds: int) -> None:
        super().__init__("There are too many requests from this address.")
        self.seconds = seconds


@dataclass(slots=True)
class _Usage:
    """What one address has done in its current window."""

    started: float = field(default_factory=time.monotonic)
    count: int = 0
    visitors: tuple[int, ...] = ()  # the hashes of their ids


class Throttle:
    """Each process counts for itself, in memory, so that no address is ever stored.

    A full table forgets the address that it has not seen for the longest. The `limits` package's own has no bound.
    """

    def __init__(self) -> None:
        try:
            self._rate = parse(os.environ.get(RATE_VARIABLE) or _DEFAULT_RATE)
        except ValueError:
            raise InputError(f"{RATE_VARIABLE} must be a rate such as {_DEFAULT_RATE}.") from None
        self._requests: TTLCache[str, _Usage] = TTLCache(_MAX_ADDRESSES, self._rate.get_expiry())
        self._orders: TTLCache[str, _Usage] = TTLCache(_MAX_ADDRESSES, 3600)
        self._events: TTLCache[str, _Usage] = TTLCache(_MAX_ADDRESSES, 86_400)

    def charge(self, address: str, cost: int) -> None:
        usage = self._requests.setdefault(address, _Usage())
        usage.count += cost
        if cost and usage.count > self._rate.amount:
            raise RateLimitError(max(math.ceil(usage.started + self._requests.ttl - time.monotonic()), 1))

    def admits_order(self, address: str) -> bool:
        """Each report is a guess at an order's number and contents, so guesses are kept few."""
        usage = self._orders.setdefault(address, _Usage())
        usage.count += 1
        return usage.count <= _ORDERS_AN_HOUR

    def counts_in_fits(self, address: str, user_id: str, events: int) -> bool:
        """Only an address's first few visitors of the day do. To pick those who buy would bias the fit."""
        usage = self._events.setdefault(address, _Usage())
        if hash(user_id) not in usage.visitors:
            if len(usage.visitors) >= _VISITORS_IN_FITS:
                return False
            usage.visitors += (hash(user_id),)
        usage.count += events
        return usage.count <= _EVENTS_IN_FITS


def trusted_proxies() -> list[str]:
    """The networks whose X-Forwarded-For is believed."""
    listed = os.environ.get(PROXIES_VARIABLE, "").replace(",", " ").split()
    try:
        return [*_OWN_NETWORKS, *(str(ip_network(network, strict=False)) for network in listed)]
    except ValueError as error:
        raise InputError(f"{PROXIES_VARIABLE} must list networks such as 203.0.113.0/24: {error}.") from None


def address_key(host: str) -> str:
    """One IPv6 subscriber has a whole /64."""
    try:
        address = ip_address(host)
    except ValueError:
        return "unknown"
    if isinstance(address, IPv6Address):
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return str(address)
