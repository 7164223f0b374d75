"""Giving freed memory back to the system.

glibc keeps what each thread frees for that thread's later use, so a process that builds large arrays on many threads
grows to the sum of their peaks. With any other C library, these functions do nothing.
"""

import ctypes
import platform

RELEASE_SECONDS = 5  # between calls of `release_free_pages`

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGE_BYTES = 8 * 2**20  # More than any array of a batch of requests, since mapping one anew is slow.
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def map_large_arrays() -> None:
    """From now on a large array has pages of its own, which the system gets back as soon as it is freed."""
    if _glibc:
        _glibc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 4 * _LARGE_BYTES)


def release_free_pages() -> None:
    """Give back the pages that lie free between small arrays."""
    if _glibc:
        _glibc.malloc_trim(0)
