"""Output. Results go to standard output; progress and complaints to standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from cgics_graph.tracing.terminal import plain

out, err = Console(highlight=False), Console(stderr=True, highlight=False)


def say(text: object) -> None:
    out.print(plain(text), soft_wrap=True)


def complain(text: object) -> None:
    err.print(plain(text, "red"), soft_wrap=True)


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar with the time left; in a log file, a line at each twentieth."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=err, disable=not err.is_terminal, speed_estimate_period=300) as bar:
        task = bar.add_task(title, total=None)

        def update(done: int, total: int) -> None:
            if bar.tasks[0].total is None:  # work done before resuming says nothing about the speed
                bar.reset(task, total=total, completed=done)
            bar.update(task, completed=done)
            if not err.is_terminal and total > 1 and done % max(1, total // 20) == 0:
                left = bar.tasks[0].time_remaining
                err.print(f"{title}: {done}/{total}" + (f", about {left:.0f} s left" if left else ""))

        yield update
