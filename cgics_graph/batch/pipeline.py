"""Keeping the workers fed."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import lru_cache
from pathlib import Path
from threading import Event
from typing import Any

from cgics_graph.batch.labelling import Done, Task, failed
from cgics_graph.batch.records import Result, digest, stamp
from cgics_graph.batch.workers import Workers
from cgics_graph.errors import InputError
from cgics_graph.io.files import read_bytes


def results_of(blanks: Iterator[Result], workers: Workers, photo_batch: int, stop: Event) -> Iterator[Done]:
    """Results as they come. This thread reads and writes while the workers compute, a few photos ahead of them."""
    flying: dict[Future[list[Done]], list[Result]] = {}
    read = lru_cache(maxsize=1)(_read)  # the pages of a file come one after another

    def send(tasks: list[Task]) -> None:
        flying[workers.submit(tasks)] = [blank for blank, _ in tasks]

    def landed() -> Iterator[Done]:
        for future in wait(flying, return_when=FIRST_COMPLETED).done:
            sent = flying.pop(future)
            try:
                yield from future.result()
            except workers.crashes:
                yield from (failed(blank, "Every worker that tried this photo died.") for blank in sent)

    group: list[Task] = []
    for blank in blanks:
        if stop.is_set():
            break
        try:
            data, facts = read(blank.source)
        except InputError as error:
            yield failed(blank, error)
            continue
        group.append((blank.changed(**facts), data))
        if len(group) == photo_batch:
            send(group)
            group = []
        while len(flying) >= workers.room():
            yield from landed()
    if group and not stop.is_set():
        send(group)
    while flying:
        yield from landed()


def _read(source: str) -> tuple[bytes, dict[str, Any]]:
    """A photo's bytes, and what recognises them later. The stamp comes first, so a change meanwhile is noticed."""
    before = stamp(source)
    data = read_bytes(Path(source))
    return data, {"stamp": before, "sha256": digest(data)}
