"""What a server is started with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from purerec import defaults
from purerec.data.woocommerce import ShopSource
from purerec.recommender import MAX_SLOTS, PlanKeywords
from purerec.runtime.errors import InputError
from purerec.serve.cards import check_public_columns


@dataclass(frozen=True)
class ServeConfig:
    """What is served. `k` is for requests that give none, and `plan` holds the keywords of `Model.plan` but rules."""

    model: Path
    rules: Path | None = None
    arms: Path | None = None
    k: int = defaults.K
    max_k: int = 100
    threads: int = 1  # More lose time to Python's lock, unless a request is mostly kernels.
    plan: PlanKeywords = field(default_factory=PlanKeywords)
    currency: str | None = None  # For the console, where the catalogue names none.
    shop: ShopSource | None = None  # Its webhooks are taken.
    prepares_blocks: bool = False  # The built-in blocks' plans are made ahead, since the script waits only seconds.

    def __post_init__(self) -> None:
        if not 1 <= self.max_k <= MAX_SLOTS:
            raise InputError(f"--max-k must be from 1 to {MAX_SLOTS}, not {self.max_k}.")
        if not 1 <= self.k <= self.max_k:
            raise InputError(f"--k must be from 1 to --max-k, which is {self.max_k}, not {self.k}.")


@dataclass(frozen=True)
class ListenConfig:
    """Where the server listens, the keys that let a client in, and how many processes answer."""

    host: str = "127.0.0.1"
    port: int = 8000
    keys: tuple[str, ...] = field(default=(), repr=False)
    workers: int = 1
    console_keys: Mapping[str, str] = field(default_factory=dict, repr=False)  # Each key's holder.
    origins: tuple[str, ...] = ()  # The sites whose pages may call the browser's routes.
    public_columns: tuple[str, ...] = ()  # The item columns that browsers get beside a card's own.
    keep_alive: int = defaults.KEEP_ALIVE_SECONDS

    def __post_init__(self) -> None:
        check_public_columns(self.public_columns)
