"""Batch recommendation on Ray."""
