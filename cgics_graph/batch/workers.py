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

from cgics_graph.batch.labelling import Done, Labeller, Task
from cgics_graph.errors import SetupError
from cgics_graph.settings import MllmSettings, Settings


@dataclass(frozen=True)
class Workers:
    submit: Callable[[list[Task]], Future[list[Done]]]
    room: Callable[[], int]
    """How many batches of photos to keep in flight."""
    crashes: tuple[type[Exception], ...] = ()
    """Errors which mean that a photo killed every worker that tried it."""


@contextmanager
def in_process(labeller: Labeller) -> Iterator[Workers]:
    """Two threads, so that one photo is decoded and packed while the models work on another."""
    pool = ThreadPoolExecutor(2)
    try:
        yield Workers(lambda tasks: pool.submit(labeller.label_many, tasks), lambda: 2)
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
    labeller: Labeller = pickle.loads(packed)
    mllm = labeller.settings.mllm
    # The worker's own secrets go only to the endpoint that they are for.
    if mllm.base_url and (own := Settings().mllm).base_url in (None, mllm.base_url):
        mllm = mllm.model_copy(update={"api_key": own.api_key, "extra_body": own.extra_body})
    return replace(labeller, settings=labeller.settings.model_copy(update={"mllm": mllm}))


def _without_secrets(settings: Settings) -> Settings:
    """Only a user's own node asks the MLLM on a worker. Otherwise workers need not know of it at all."""
    may_ask = settings.graph.nodes or settings.graph.after
    mllm = settings.mllm.model_copy(update={"api_key": None, "extra_body": {}}) if may_ask else MllmSettings()
    return settings.model_copy(update={"mllm": mllm})


def _label(packed: bytes, tasks: list[Task]) -> list[Done]:
    if threads := os.environ.pop("CGICS_WORKER_THREADS", None):  # Dask would give each worker one
        import torch

        torch.set_num_threads(int(threads))
    return _unpacked(packed).label_many(tasks)


@contextmanager
def on_cluster(labeller: Labeller, client: Any) -> Iterator[Workers]:
    """Workers get a profile and photos' bytes: they need no shared disk, and never get the key."""
    import cloudpickle
    from distributed import KilledWorker

    keyless = _without_secrets(labeller.settings)
    # A task, not scattered data, so that the scheduler can hand it out again after losing a worker.
    # Bytes, because workers pass it to one another, and a labeller that has run holds models and locks.
    shared = client.submit(bytes, cloudpickle.dumps(replace(labeller, settings=keyless, proposer=None)), pure=False)
    executor = client.get_executor(pure=False)
    try:
        yield Workers(
            lambda tasks: executor.submit(_label, shared, tasks),
            lambda: 2 * max(1, len(client.nthreads())),
            (KilledWorker,),
        )
    finally:
        executor.shutdown(wait=False)
