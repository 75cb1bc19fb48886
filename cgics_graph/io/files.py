"""Bounded reads and atomic writes."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import BaseModel, ValidationError

from cgics_graph.errors import InputError, OutputError, problems

MAX_FILE_BYTES = 2**30
M = TypeVar("M", bound=BaseModel)


def read_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {str(path)[:300]}: {error.strerror}.") from error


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
            f"{path} has the newer version {data['version']}; this release reads up to {version}. "
            "Upgrade cgics-graph."
        )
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


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes `path`'s place whole, or not at all."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write(path: Path, data: str | bytes) -> None:
    with replacing(path) as file:
        file.write(data.encode(errors="replace") if isinstance(data, str) else data)
