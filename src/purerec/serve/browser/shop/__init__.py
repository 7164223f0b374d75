"""A small shop made of the served catalogue, whose recommendations all come from purerec.js."""

from purerec.serve.browser.shop.pages import SHOP_PATH, SampleShop, is_local

__all__ = ["SHOP_PATH", "SampleShop", "is_local"]
