"""Shared plumbing: errors, optional extras, compilation, threads and progress."""
