"""The kind of each event, from its type or its rating."""

import re
from enum import IntEnum
from typing import cast

import polars as pl

from purerec.data.parse.cells import to_text


class Kind(IntEnum):
    """The kinds of event. A log with no event or click column holds purchases."""

    IMPRESSION = 0  # shown and not clicked
    CLICK = 1  # a click or a view
    CART = 2  # more than a click, less than a purchase
    PURCHASE = 3
    RETURN = 4
    DISLIKE = 5  # a low rating or a thumbs down


NO_INTEREST = 254
UNKNOWN = 255

# The first matching pattern wins, so "remove from cart" is not a cart and "view order" is not an order.
_KIND_PATTERNS = (
    (r"(no|non|not|un) ?click(ed)?|not viewed|view item list|view promotion|list view(ed)?", Kind.IMPRESSION),
    (r"dislike\w*|thumbs? down|not interested", Kind.DISLIKE),
    (
        r"remove\w*|delete\w*|un(like|fav|follow|subscrib|cart)\w*|skip\w*|hide|dismiss\w*|fail\w*|declined|no|non|"
        r"not|order (updated|shipped|delivered|fulfilled)|(updated|shipped|delivered|fulfilled) order",
        NO_INTEREST,
    ),
    (
        r"return(s|ed)?|refund\w*|cancel\w*|void(ed)?|chargeback|credit note|retoure?|rückgabe|storno|gutschrift|"
        r"avoir|zwrot|возврат|退货|退款|返品|remboursement|devoluci[oó]n|devolução|reembolso|reso",
        Kind.RETURN,
    ),
    (r"checkout (completed?|success)|completed? checkout|^check ?out$", Kind.PURCHASE),
    (
        r"(add ?to ?)?(cart|basket|bag|wish ?list)s?|atc|check ?out|fav\w*|liked?|saved?|bookmark\w*|shared?|collect|"
        r"(order|payment|purchase) (start(ed)?|initiated|intent)|back in stock|"
        r"(payment|shipping) info|add|added|follow|thumbs? up|star(red)?|warenkorb|panier|carrito|carrinho|carrello|"
        r"winkelwagen|koszyk|корзин\w+|избранное|加购|加入购物车|收藏|カート\w*|お気に入り|장바구니",
        Kind.CART,
    ),
    (
        r"click\w*|clk|tap(ped)?|(page|product|item|detail)?view(s|ed)?|i?pv|detail|select\w*|open(ed)?|visit\w*|"
        r"brows\w+|watch\w*|play(ed)?|listen\w*|read|stream\w*|rat(e|ed|ing)|review(ed)?|comment\w*|download\w*|"
        r"klick|clic|ansicht|aufruf|vue|vista|visita|visualiz\w+|bekeken|weergave|wyświetlenie|просмотр|клик|"
        r"浏览|点击|閲覧|クリック|조회|클릭",
        Kind.CLICK,
    ),
    (r"impressions?|imp|shown?|display(ed)?|expos\w+|served", Kind.IMPRESSION),
    (
        r"purchas\w+|buy|bought|(re)?order(s|ed)?|transactions?|sales?|sold|pay|paid|payment|conversion|converted|"
        r"book(ed|ing)|invoice|subscribed?|(ver)?kauf|bestellung|rechnung|achat|vente|commande|compra|venta|venda|acquisto|"
        r"facture|vendita|aankoop|gekocht|verkoop|zakup|sprzedaż|покупка|заказ|продажа|购买|下单|销售|購入|注文|売上|구매",
        Kind.PURCHASE,
    ),
)
_MAX_TYPES = 10_000
_RATING_SCALES = (1, 5, 10, 100)
_MIN_RATINGS_TO_JUDGE = 20


def parse_event_types(values: pl.Series) -> pl.Series:
    """UInt8: a `Kind`, `NO_INTEREST` or `UNKNOWN` for each distinct type."""
    if len(values) > _MAX_TYPES:  # These are ids or free text.
        return pl.repeat(UNKNOWN, len(values), dtype=pl.UInt8, eager=True)
    return pl.Series([_kind_of(name) for name in to_text(values).str.normalize("NFKC")], dtype=pl.UInt8)


def _kind_of(event_type: str) -> int:
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", event_type[:200]).lower()))
    return next((int(kind) for pattern, kind in _KIND_PATTERNS if re.search(rf"\b(?:{pattern})\b", words)), UNKNOWN)


def parse_ratings(values: pl.Series) -> pl.Series:
    """The first number of "4", "4,5/5" or "4 out of 5 stars", or a count of stars. Anything else is no rating."""
    text = to_text(values)
    numbers = text.str.extract(r"^-?\d+(?:[.,]\d+)?", 0).str.replace(",", ".").cast(pl.Float64)
    return numbers.fill_null(text.str.count_matches("[★⭐]").cast(pl.Float64).replace(0.0, None))


def low_ratings(ratings: pl.Series, items: pl.Series) -> pl.Series | None:
    """
    Flag the ratings in the lower half of their scale: up to 2.5 of 5, or 5 of 10.

    Returns None if the column holds counts or each item's average, and not users' ratings.
    """
    known = ratings.drop_nulls()
    lowest, highest = cast(tuple[float, float], (known.min() or 0, known.max() or 0))
    if not len(known) or highest > _RATING_SCALES[-1]:
        return None
    if (known * 2 % 1 != 0).any() and pl.DataFrame([items, ratings]).drop_nulls().n_unique() == items.n_unique():
        return None
    scale_top = next(scale for scale in _RATING_SCALES if highest <= scale)
    if lowest < 0 and (lowest != -1 or scale_top == 1):
        return (ratings < 0).fill_null(False)
    # Exports write 0 or -1 for rows that have no rating.
    unrated = (ratings < 0) | ((ratings == 0) & (scale_top > 1 and known.mode().min() == 0))
    low = ((ratings <= scale_top / 2) & ~unrated).fill_null(False)
    return None if len(known) >= _MIN_RATINGS_TO_JUDGE and scale_top > 1 and low.sum() > len(known) * 2 / 3 else low
