"""The HTTP service."""

from purerec.serve.access import own_key_file, read_console_keys, read_keys
from purerec.serve.config import ListenConfig, ServeConfig
from purerec.serve.log_copy import LogCopier
from purerec.serve.server import bind, run_server

__all__ = [
    "ListenConfig",
    "LogCopier",
    "ServeConfig",
    "bind",
    "own_key_file",
    "read_console_keys",
    "read_keys",
    "run_server",
]
