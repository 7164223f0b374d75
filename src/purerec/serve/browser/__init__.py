"""The script for a shop's pages, and its routes. They take no key, and trust nothing that they are sent."""

from purerec.serve.browser.identity import CUSTOMER_SECRET_VARIABLE
from purerec.serve.browser.routes import BROWSER_PATHS, BrowserRoutes
from purerec.serve.browser.shop import SHOP_PATH

__all__ = ["BROWSER_PATHS", "CUSTOMER_SECRET_VARIABLE", "SHOP_PATH", "BrowserRoutes"]
