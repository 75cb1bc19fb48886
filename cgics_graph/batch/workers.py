"""Where a job's photos are labelled: in this process, or on a Dask cluster. The job cannot tell which."""

import logging
import os
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from cgics_graph.batch.labelling import Labeller
from cgics_graph.batch.records import Result
from cgics_graph.errors import SetupError
from cgics_graph.settings import MllmSettings


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Result, bytes], Future[tuple[Result, dict[str, bytes]]]]
    room: Callable[[], int]
    """How many photos to keep in flight."""
    crashes: tuple[type[Exception], ...] = ()
    """Errors which mean that a photo killed every worker that tried it."""


@contextmanager
def in_process(labeller: Labeller) -> Iterator[Workers]:
    """Two threads, so that one photo is decoded and packed while the models work on another."""
    pool = ThreadPoolExecutor(2)
    try:
        yield Workers(lambda blank, data: pool.submit(labeller.label, blank, data), lambda: 2)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def dask_client(scheduler: str | None, workers: int | None) -> Iterator[Any]:
    """A client of `scheduler`, or of a new cluster on loopback with one worker a GPU where there are GPUs."""
    try:
        import distributed
    except ImportError as error:
        raise SetupError("Dask is missing. In the project's folder, run: pip install '.[cluster]'") from error
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(_local_cluster(distributed, workers or 1))
        try:
            client = stack.enter_context(distributed.Client(address, timeout=20, set_as_default=False))
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from error
        yield client


def _local_cluster(distributed: Any, count: int) -> Any:
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else [str(i) for i in range(torch.cuda.device_count())]
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}

    def worker(number: int) -> dict[str, Any]:
        env = {"CGICS_WORKER_THREADS": str(max(1, torch.get_num_threads() // count))}
        env |= {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
        return {"cls": distributed.Nanny, "options": options | {"nthreads": 1, "memory_limit": 0, "env": env}}

    return distributed.SpecCluster(
        workers={number: worker(number) for number in range(count)},
        scheduler={"cls": distributed.Scheduler, "options": options},
        silence_logs=logging.ERROR,
    )


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Labeller:
    return pickle.loads(packed)


def _label(packed: bytes, blank: Result, data: bytes) -> tuple[Result, dict[str, bytes]]:
    if threads := os.environ.pop("CGICS_WORKER_THREADS", None):  # Dask would give each worker one
        import torch

        torch.set_num_threads(int(threads))
    return _unpacked(packed).label(blank, data)


@contextmanager
def on_cluster(labeller: Labeller, client: Any) -> Iterator[Workers]:
    """Workers get a profile and photos' bytes: they need no shared disk, and no MLLM or key."""
    import cloudpickle
    from distributed import KilledWorker

    keyless = labeller.settings.model_copy(update={"mllm": MllmSettings()})
    # A task, not scattered data, so that the scheduler can hand it out again after losing a worker.
    # Bytes, because workers pass it to one another, and a labeller that has run holds models and locks.
    shared = client.submit(bytes, cloudpickle.dumps(replace(labeller, settings=keyless, proposer=None)), pure=False)
    executor = client.get_executor(pure=False)
    try:
        yield Workers(
            lambda blank, data: executor.submit(_label, shared, blank, data),
            lambda: 2 * max(1, len(client.nthreads())),
            (KilledWorker,),
        )
    finally:
        executor.shutdown(wait=False)
