"""The HTTP service."""

from purerec.serve.access import read_keys
from purerec.serve.config import ListenConfig, ServeConfig
from purerec.serve.server import run_server

__all__ = ["ListenConfig", "ServeConfig", "read_keys", "run_server"]
