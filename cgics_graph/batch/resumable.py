"""A folder that a run can be resumed in. Jobs and evaluations share this.

A header file says what the results were made with, and a journal holds a line for each finished piece of work.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from cgics_graph.errors import OutputError
from cgics_graph.io.files import locked, read_versioned, remove_partial_files, write
from cgics_graph.runtime.provenance import changes

Header = TypeVar("Header", bound=BaseModel)
ANOTHER_FOLDER = "Choose another folder."


class MixedResultsError(OutputError):
    """Going on would mix results that were made with different inputs."""


@contextmanager
def job_lock(folder: Path) -> Iterator[None]:
    """Keep other runs out of `folder`, and clear away what a killed one left half written."""
    with locked(folder):
        remove_partial_files(folder)
        yield


def read_header(path: Path, model: type[Header], outputs: Sequence[str]) -> Header | None:
    """The folder's header, or None for a new folder. Somebody else's files named like `outputs` are refused."""
    if path.exists():
        return read_versioned(path, model)
    for name in outputs:
        if (path.parent / name).exists():
            raise OutputError(f"{path.parent / name} exists and is not a result of ours. {ANOTHER_FOLDER}")
    return None


def check_same(folder: Path, stored: Mapping[str, Any], now: Mapping[str, Any], advice: str = ANOTHER_FOLDER) -> None:
    """Refuse to go on with other inputs than those that the folder's results were made with."""
    if changed := changes(dict(stored), dict(now)):
        raise MixedResultsError(
            f"{folder} holds results made with other inputs: {', '.join(changed)} changed. {advice}"
        )


@contextmanager
def resumable(path: Path, header: Header, outputs: Sequence[str]) -> Iterator[Header]:
    """Lock the folder of `path`, and begin the run that `header.made_with` describes, or go on with it."""
    with job_lock(path.parent):
        stored = read_header(path, type(header), outputs)
        if stored is None:
            write(path, header.model_dump_json(indent=1))
        else:
            check_same(path.parent, dict(stored)["made_with"], dict(header)["made_with"])
        yield stored or header
