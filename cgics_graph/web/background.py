"""The job, in a process of its own: it holds its models for seconds at a time, and marking must not wait for that."""

import multiprocessing
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Literal

from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.resumable import MixedResultsError
from cgics_graph.errors import CgicsError, InputError
from cgics_graph.mllm.base import Proposer
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings

PREVIEW_PHOTOS = 4
LATEST = 12
NICENESS = 4  # a click's outline goes before the job; much more, and any other busy program would starve it
PAUSE = "pause"

Task = Literal["preview", "run", "improve"]


@dataclass(frozen=True)
class Setup:
    """What the job works with. It is pickled for the job's process."""

    photos: Path
    out: Path
    settings: Settings
    make_segmenter: Callable[[], Segmenter] | None = None
    proposer: Proposer | None = None

    @property
    def roots(self) -> list[Path]:
        return [self.photos.resolve(), self.out.resolve()]


@dataclass
class Progress:
    """The present job, or the last one."""

    task: Task | None = None
    running: bool = False
    pausing: bool = False
    done: int = 0
    total: int = 0
    seconds_left: float | None = None
    error: str | None = None
    mixed: bool = False
    """Whether the error is that the folder's predictions were made with other settings."""
    notices: list[str] = field(default_factory=list)
    trials: list[dict[str, Any]] | None = None
    latest: list[str] = field(default_factory=list)
    """The photos that finished last, newest first."""


class Background:
    """The server's end. The process stays between jobs, so that a run does not load the preview's models again."""

    def __init__(self, setup: Setup) -> None:
        self.progress = Progress()
        self._setup = setup
        self._lock = threading.Lock()
        self._worker: tuple[BaseProcess, Connection] | None = None

    def start(self, task: Task, redo: bool) -> None:
        with self._lock:
            if self.progress.running:
                raise InputError("A job is running already. Pause it first.")
            self._worker = self._worker or self._spawn()
            self.progress = Progress(task, running=True, trials=self.progress.trials)
            self._worker[1].send((task, redo))

    def pause(self, now: bool) -> None:
        """The photos in hand are finished first, unless `now`. Either way the next run goes on from there."""
        with self._lock:
            if self._worker and self.progress.running:
                self.progress.pausing = True
                process, pipe = self._worker
                if now:
                    process.kill()
                else:
                    pipe.send(PAUSE)

    def close(self) -> None:
        if worker := self._worker:
            worker[0].kill()
            worker[0].join()

    def _spawn(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")  # a fork would copy the server's threads' locks, and CUDA
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(self._setup, theirs), name="cgics-job", daemon=True)
        process.start()
        theirs.close()
        threading.Thread(target=self._listen, args=(ours,), daemon=True).start()
        return process, ours

    def _listen(self, pipe: Connection) -> None:
        try:
            while True:
                changes = pipe.recv()
                with self._lock:
                    vars(self.progress).update(changes)
        except (EOFError, OSError):
            with self._lock:
                self._worker = None
                if self.progress.running and not self.progress.pausing:
                    self.progress.error = (
                        "The job's process ended, perhaps for lack of memory; the terminal may say more. "
                        "Its results so far are saved."
                    )
                self.progress.running = False


def _work(setup: Setup, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches both processes, and the server ends this one
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    orders: queue.Queue[tuple[Task, bool]] = queue.Queue()
    stop = threading.Event()
    threading.Thread(target=_take_orders, args=(pipe, orders, stop), daemon=True).start()
    while True:
        task, redo = orders.get()
        try:
            _perform(setup, task, redo, stop, _Reporter(pipe))
        except CgicsError as error:
            pipe.send({"error": str(error), "mixed": isinstance(error, MixedResultsError)})
        pipe.send({"running": False})


def _take_orders(pipe: Connection, orders: queue.Queue[tuple[Task, bool]], stop: threading.Event) -> None:
    try:
        while True:
            order = pipe.recv()
            if order == PAUSE:
                stop.set()
            else:
                stop.clear()
                orders.put(order)
    except (EOFError, OSError):
        os._exit(0)  # the server was killed, and a job left behind would keep the folder locked


class _Reporter:
    def __init__(self, pipe: Connection) -> None:
        self.send = pipe.send
        self._latest: list[str] = []
        self._first: tuple[int, float] | None = None

    def progress(self, done: int, total: int) -> None:
        self._first = self._first or (done, time.monotonic())
        done_before, began = self._first
        pace = (time.monotonic() - began) / (done - done_before) if done > done_before else None
        self.send({"done": done, "total": total, "seconds_left": pace and pace * (total - done)})

    def result(self, record: Any) -> None:
        self._latest = [record.name, *self._latest][:LATEST]
        self.send({"latest": self._latest})

    def begin_run(self) -> None:
        self._first = None
        self.send({"task": "run", "done": 0, "total": 0})


def _perform(setup: Setup, task: Task, redo: bool, stop: threading.Event, report: _Reporter) -> None:
    # These load LangGraph, which the server itself has no use for.
    from cgics_graph.batch.improve import improve
    from cgics_graph.batch.job import label_photos

    folder = ResultFolder(setup.out)
    shared: dict[str, Any] = {
        "stop": stop,
        "on_progress": report.progress,
        "make_segmenter": setup.make_segmenter,
        "proposer": setup.proposer,
    }
    if task == "improve" and not redo:
        improvement = improve(folder, setup.settings, **shared)
        report.send({"trials": [asdict(trial) for trial in improvement.trials], "notices": improvement.notices})
        if stop.is_set() or not improvement.changed:
            return
        report.begin_run()
    limit = PREVIEW_PHOTOS if task == "preview" else None
    summary = label_photos(
        [setup.photos], None, folder, setup.settings, limit=limit, redo=redo, on_result=report.result, **shared
    )
    report.send({"notices": summary.notices})
