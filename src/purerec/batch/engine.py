"""Running a job's batches as Ray Data tasks.

A batch's rows depend on nothing but the job and the batch's start, so a task that Ray repeats gives the same ones.
"""

import pickle
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib.metadata import version
from math import ceil
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import polars as pl

from purerec.recommender import Job
from purerec.runtime.errors import InputError, PurerecError
from purerec.runtime.progress import step

if TYPE_CHECKING:
    import pyarrow
    import ray.data

# Enough tasks to keep every worker busy to the end, each short enough that a lost one costs seconds.
_TASKS_PER_CPU, _MAX_USERS_PER_TASK = 4, 16_384


class SharedJob(NamedTuple):
    """A job and its model in Ray's object store. It goes once to each node, whose workers share the arrays."""

    outline: bytes
    arrays: list[np.ndarray]

    @classmethod
    def of(cls, job: Job[pl.DataFrame]) -> "SharedJob":
        from ray import cloudpickle

        buffers: list[pickle.PickleBuffer] = []
        outline = cloudpickle.dumps(job, protocol=5, buffer_callback=buffers.append)
        return cls(outline, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])

    def open(self) -> Job[pl.DataFrame]:
        return pickle.loads(self.outline, buffers=map(_marked_writable, self.arrays))


class _Driver(NamedTuple):
    """The process that made a job. A dataset holds `load`, so the files that it reads stay while the dataset does."""

    release: str
    node: str
    load: Callable[[int], Any] | None

    def task(self, start: int) -> Any:
        """What the job's `work` takes. Other nodes get it through the object store, and need no shared disk."""
        import ray

        if self.load is None:
            return start
        return self.load(start) if ray.get_runtime_context().get_node_id() == self.node else self.fetch(start)

    def fetch(self, start: int) -> Any:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        there = NodeAffinitySchedulingStrategy(self.node, soft=False)
        return ray.get(ray.remote(_call).options(num_cpus=0, scheduling_strategy=there).remote(self.load, start))


def _call(load: Any, start: int) -> Any:
    return load(start)


def _marked_writable(array: np.ndarray) -> np.ndarray:
    """The same memory. Nothing writes to it, but Numba takes a read-only array for another type and compiles again."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def dataset(job: Job[pl.DataFrame]) -> "ray.data.Dataset":
    """The rows of `job.run()`, in order, as a lazy dataset. Call it inside `cluster()`."""
    import ray.data

    if not ray.is_initialized():
        raise InputError("Ray is not running in this process. Call this inside `with purerec.batch.cluster():`.")
    batches = len(job.starts)
    busy = _TASKS_PER_CPU * int(ray.cluster_resources().get("CPU", 1))
    tasks = min(batches, max(busy, ceil(job.users / _MAX_USERS_PER_TASK)))
    numbers = ray.data.range(batches, override_num_blocks=tasks)
    numbers.context.execution_options.preserve_order = True
    numbers.context.raise_original_map_exception = True
    driver = _Driver(version("purerec"), ray.get_runtime_context().get_node_id(), job.load)
    return numbers.map_batches(partial(_rows, ray.put(SharedJob.of(job)), driver), batch_size=None, num_cpus=1)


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
            if isinstance(cause, InputError):  # A part of a log is parsed by the worker.
                raise cause from None
            remedy = f"Check that every node has purerec {version('purerec')}, with this one's extras."
            raise PurerecError(f"A Ray worker failed with {cause!r}. {remedy}") from error
    if not any_rows:  # Ray drops empty tables, and their columns with them.
        yield job.result(0)


def _rows(shared: "ray.ObjectRef", driver: _Driver, numbers: dict[str, np.ndarray]) -> "pyarrow.Table":
    if version("purerec") != driver.release:
        raise PurerecError(f"this node has purerec {version('purerec')}")
    job = _opened(shared)
    return pl.concat(job.work(driver.task(job.starts[number])) for number in numbers["id"]).rechunk().to_arrow()


@lru_cache(1)
def _opened(shared: "ray.ObjectRef") -> Job[pl.DataFrame]:
    """A worker runs many of a job's tasks, and unpacks it once."""
    import ray

    return ray.get(shared).open()
