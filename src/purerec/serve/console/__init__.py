"""The console: pages for the people who answer for what a shop shows. docs/console.md is the manual.

The server only signs visitors in. The pages are made by a process of their own, so they take no time from the API.
"""

from purerec.serve.console.process import ConsoleProcess
from purerec.serve.console.request import Pages
from purerec.serve.console.routes import console_routes

__all__ = ["ConsoleProcess", "Pages", "console_routes"]
