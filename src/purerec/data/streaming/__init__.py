"""Logs larger than memory: cut on disk into parts of whole users, each of which is read as any log is."""
