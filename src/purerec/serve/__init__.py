"""The HTTP service."""

from purerec.serve.access import read_keys
from purerec.serve.config import ListenConfig, ServeConfig
from purerec.serve.server import bind, run_server

__all__ = ["ListenConfig", "ServeConfig", "bind", "read_keys", "run_server"]
