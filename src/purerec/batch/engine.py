"""Running a job's batches as Ray Data tasks.

A batch's rows depend on nothing but the job and the batch's start, so a task that Ray repeats gives the same ones.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from importlib.metadata import version
from math import ceil
from typing import TYPE_CHECKING, Any, cast

import polars as pl

from purerec.batch.parcel import SharedJob
from purerec.recommender import Job
from purerec.runtime.errors import InputError, PurerecError
from purerec.runtime.progress import step

if TYPE_CHECKING:
    import pyarrow
    import ray.data

# Enough tasks to keep every worker busy to the end, each short enough that a lost one costs seconds.
_TASKS_PER_CPU, _MOST_USERS_PER_TASK = 4, 16_384


def dataset(job: Job[pl.DataFrame]) -> "ray.data.Dataset":
    """The rows of `job.run()`, in order, as a lazy dataset. Call it inside `cluster()`."""
    import ray.data

    if not ray.is_initialized():
        raise InputError("Ray is not running in this process. Call this inside `with purerec.batch.cluster():`.")
    batches = len(job.starts)
    busy = _TASKS_PER_CPU * int(ray.cluster_resources().get("CPU", 1))
    tasks = min(batches, max(busy, ceil(job.users / _MOST_USERS_PER_TASK)))
    numbers = ray.data.range(batches, override_num_blocks=tasks)
    numbers.context.execution_options.preserve_order = True
    numbers.context.raise_original_map_exception = True
    parcel = ray.put(SharedJob.of(job))
    return numbers.map_batches(partial(_rows, parcel, version("purerec")), batch_size=None, num_cpus=1)


def stream(job: Job[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The rows of `job.run()`, made on the cluster and brought here a few at a time. Call it inside `cluster()`."""
    from ray.exceptions import RayError

    any_rows = False
    with step("Solving policies on Ray", job.users) as advance:
        try:
            for table in dataset(job).iter_batches(batch_size=None, batch_format="pyarrow"):
                if len(table):
                    any_rows, rows = True, cast(pl.DataFrame, pl.from_arrow(table))
                    advance(rows["user_id"].n_unique())
                    yield rows
        except RayError as error:
            cause = getattr(error, "cause", error)
            remedy = f"Check that every node has purerec {version('purerec')}, with this one's extras."
            raise PurerecError(f"A Ray worker failed with {cause!r}. {remedy}") from error
    if not any_rows:  # Ray drops empty tables, and their columns with them.
        yield job.work(0)


def _rows(parcel: "ray.ObjectRef", release: str, numbers: Any) -> "pyarrow.Table":
    if version("purerec") != release:
        raise PurerecError(f"this node has purerec {version('purerec')}")
    job = _opened(parcel)
    return pl.concat(job.work(job.starts[number]) for number in numbers["id"]).rechunk().to_arrow()


@lru_cache(1)
def _opened(parcel: "ray.ObjectRef") -> Job[pl.DataFrame]:
    """A worker runs many of a job's tasks, and unpacks it once."""
    import ray

    return ray.get(parcel).open()
