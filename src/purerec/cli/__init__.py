"""Thin commands over the Python API. Heavy imports stay inside each command, so that --help is instant."""
