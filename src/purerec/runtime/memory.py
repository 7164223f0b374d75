"""How much memory there is, and amounts of it as people write them."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

from purerec.runtime.errors import InputError

_MIN_AMOUNT = 1_000_000  # bytes. Less is a number whose unit was forgotten.


def machine_memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's, or its container's limit if that is lower."""
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_limits(root)])


def _cgroup_limits(root: Path) -> list[int]:
    """Of this process's control group and those above it, in either version of Linux's interface."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # A group with no limit says "max".
                    limits.append(int((root / "sys/fs/cgroup" / mount / folder / name).read_text()))
    return limits


def parse_memory(amount: str | int) -> int:
    """
    >>> parse_memory("8GB"), parse_memory("1.5 GiB")
    (8000000000, 1610612736)
    """
    from pydantic import ByteSize, TypeAdapter, ValidationError

    with suppress(ValidationError):
        if "," not in str(amount) and (size := int(TypeAdapter(ByteSize).validate_python(amount))) >= _MIN_AMOUNT:
            return size
    raise InputError(f"memory must be an amount with its unit, such as 8GB or 1500MB, not {amount!r}.")


def in_gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f}".removesuffix(".0") + " GB"
