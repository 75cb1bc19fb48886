"""Bounded reads and atomic writes."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from cgics_graph.errors import InputError, OutputError, problems

MAX_FILE_BYTES = 2**30
Content = str | bytes | Iterable[bytes]
"""A file, whole or in pieces."""
M = TypeVar("M", bound=BaseModel)
_roots: ContextVar[Sequence[Path] | None] = ContextVar("roots", default=None)


@contextmanager
def confined_to(roots: Sequence[Path] | None) -> Iterator[None]:
    """Within this, only files under `roots` are read, class lists beside an annotation included."""
    token = _roots.set(roots)
    try:
        yield
    finally:
        _roots.reset(token)


def allowed(path: Path) -> bool:
    roots = _roots.get()
    return roots is None or ("\0" not in str(path) and any(map(Path(os.path.realpath(path)).is_relative_to, roots)))


def check_allowed(path: Path) -> None:
    if not allowed(path):
        raise InputError(f"{path} is outside the folders that this tool may use.")


def read_bytes(path: Path) -> bytes:
    check_allowed(path)
    if "\0" in str(path):
        raise InputError("A path holds a NUL character. If this is a file's content, pass it as bytes.")
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {str(path)[:300]}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"Cannot read {path!a}: this locale cannot spell the name. Use a UTF-8 one.") from error


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def parse_json(data: str | bytes, name: object) -> Any:
    try:
        return json.loads(data)
    except RecursionError:
        raise InputError(f"{name} is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}") from error


def read_json(path: Path) -> Any:
    return parse_json(read_bytes(path), path)


def read_versioned(path: Path, model: type[M]) -> M:
    """Load one of our stored formats: a model with `format` and `version` fields."""
    kind, version = (model.model_fields[name].default for name in ("format", "version"))
    data = read_json(path)
    if not isinstance(data, dict) or data.get("format") != kind:
        raise InputError(f"{path} is not a {kind} file.")
    if isinstance(data.get("version"), int) and data["version"] > version:
        raise InputError(
            f"{path} has the newer version {data['version']}; this release reads up to {version}. Upgrade cgics-graph."
        )
    return _validated(data, model, path)


def read_model(path: Path, model: type[M]) -> M:
    return _validated(read_json(path), model, path)


def _validated(data: Any, model: type[M], path: Path) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path} is damaged. {problems(error)}") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk, a read-only folder and the like into an `OutputError`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write(path: Path, data: str | bytes, sync: bool = True) -> None:
    """Replace `path` whole, or not at all. Without `sync`, that holds against a kill but not a power cut."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_in_place(partial, data, sync)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_in_place(path: Path, data: Content, sync: bool, mode: str = "wb") -> None:
    if isinstance(data, str):
        data = data.encode(errors="replace")
    with path.open(mode) as file:
        file.writelines([data] if isinstance(data, bytes) else data)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def remove_partial_files(folder: Path) -> None:
    """Remove what `write` left in and below `folder` when it was killed. Nobody else may be writing there."""
    with writing(folder):
        for path in folder.rglob(f".{'[0-9a-f]' * 32}.partial"):
            path.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other jobs out of `folder`. The system releases the lock if the process dies."""
    lock = FileLock(folder / ".lock", timeout=0)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(f"Another job is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


def append_line(path: Path, record: BaseModel) -> None:
    append_bytes(path, json_line(record))


def append_bytes(path: Path, lines: bytes, sync: bool = False) -> None:
    """Add whole lines to a journal."""
    end_last_line(path)
    with writing(path):
        write_in_place(path, lines, sync, "ab")


def json_line(record: BaseModel, indent: int | None = None) -> bytes:
    """Escaped to ASCII, which also carries file names that are not valid Unicode."""
    return json.dumps(record.model_dump(), indent=indent).encode() + b"\n"


def end_last_line(path: Path) -> None:
    """Make a journal end in a line break. A last line that a kill cut short is dropped from the file."""
    with writing(path):
        if not path.exists() or not path.stat().st_size:
            return
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            if file.read() == b"\n":
                return
        whole, line_break, last = read_bytes(path).rpartition(b"\n")
        try:
            json.loads(last)
        except ValueError:
            os.truncate(path, len(whole + line_break))
        else:
            with path.open("ab") as file:
                file.write(b"\n")


def read_lines(path: Path, model: type[M]) -> list[M]:
    """The records of a journal."""
    end_last_line(path)
    lines = read_bytes(path).split(b"\n") if path.exists() else []
    return [parse_line(line, model, path, number) for number, line in enumerate(lines, 1) if line.strip()]


def parse_line(line: str | bytes, model: type[M], path: Path, number: int) -> M:
    try:
        return model.model_validate(parse_json(line, f"Line {number} of {path}"))
    except ValidationError as error:
        raise InputError(f"Line {number} of {path} is not valid. {problems(error)}") from None
