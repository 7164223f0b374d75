"""Beyond one slate: pages of several blocks, sorted listings, and the audience for a product."""

from purerec.recommender.pages.audience import find_audience
from purerec.recommender.pages.listing import (
    FIRST_PAGE,
    Sorted,
    listed_ids,
    listing_placement,
    sort_for_user,
    sort_items,
)
from purerec.recommender.pages.page import MAX_BLOCKS, BlockQuery, Page, check_block_names, draw_page

__all__ = [
    "FIRST_PAGE",
    "MAX_BLOCKS",
    "BlockQuery",
    "Page",
    "Sorted",
    "check_block_names",
    "draw_page",
    "find_audience",
    "listed_ids",
    "listing_placement",
    "sort_for_user",
    "sort_items",
]
