"""Changing several files of a folder, all or none, whenever the process is killed.

New files wait in a staging folder. Writing the plan there commits the change, and whoever next holds the
folder's lock finishes a plan that was cut short. So a file that differs from its record is a person's edit.
"""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from cgics_graph.batch.records import ARCHIVE, JOURNAL
from cgics_graph.errors import InputError
from cgics_graph.io.files import (
    Content,
    append_bytes,
    check_allowed,
    parse_line,
    read_bytes,
    write,
    write_in_place,
    writing,
)

_PLAN = "plan.json"
CHUNK_BYTES = 2**16


class Step(BaseModel):
    staged: str | None
    """The new file's name in the staging folder. None removes the file."""
    before: str | None
    """The digest of the file that gives way. Anything else in its place is a later edit, and stays."""


class Plan(BaseModel):
    steps: dict[str, Step] = {}
    lines: str = ""
    """For the end of the journal."""
    durable: bool = False


def file_digest(path: Path) -> str | None:
    return digest_of_pieces(pieces_of(path)) if os.path.isfile(path) else None  # noqa: PTH113 (Path.is_file raises on long names)


def digest_of_pieces(pieces: Iterable[bytes]) -> str:
    whole = hashlib.sha256()
    for piece in pieces:
        whole.update(piece)
    return whole.hexdigest()


def pieces_of(path: Path) -> Iterator[bytes]:
    check_allowed(path)
    try:
        with path.open("rb") as file:
            while piece := file.read(CHUNK_BYTES):
                yield piece
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def inside(root: Path, name: str) -> Path:
    """The file that a stored name stands for. A damaged or foreign record cannot point out of the folder."""
    relative = Path(name)
    if relative.anchor or ".." in relative.parts:
        raise InputError(f"{root} is damaged: it names {name}, which lies outside it.")
    return root / relative


class Change:
    """Collects writes until `commit`. Hold the lock that guards `staging`."""

    def __init__(self, root: Path, staging: Path, durable: bool) -> None:
        """A `durable` change also survives a power cut."""
        self.root = root
        self.plan = Plan(durable=durable)
        self.archive = f"{ARCHIVE}/{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
        self._staging = staging

    def put(self, name: str, data: Content, durable: bool = False) -> Path:
        """Returns the file in the staging folder."""
        with writing(self.root / name):
            staged = self._stage(name)
            self._write(staged, data, durable or self.plan.durable)
        return staged

    def read(self, name: str) -> bytes | None:
        """The file as it will be after this change."""
        step = self.plan.steps.get(name)
        if step is not None:
            return read_bytes(self._staging / step.staged) if step.staged else None
        path = inside(self.root, name)
        return read_bytes(path) if path.is_file() else None

    def remove(self, name: str) -> None:
        """Remove the file that is there now. One that this change puts in its place stays."""
        self.plan.steps.setdefault(name, Step(staged=None, before=file_digest(inside(self.root, name))))

    def move(self, name: str, new_name: str) -> None:
        """Move the file that is there now, if there is one. Moves may form a circle."""
        path = inside(self.root, name)
        if not path.is_file():
            return
        with writing(self.root / new_name):
            shutil.copyfile(path, self._stage(new_name))
        self.remove(name)

    def set_aside(self, name: str) -> str:
        """Move a file to the archive, and return its name there."""
        self.move(name, f"{self.archive}/{name}")
        return f"{self.archive}/{name}"

    def commit(self) -> None:
        if self.plan.steps or self.plan.lines:
            with writing(self.root):
                draft = self._staging / "draft"
                self._write(draft, self.plan.model_dump_json(), self.plan.durable)
                draft.replace(self._staging / _PLAN)
            _carry_out(self.plan, self.root, self._staging)

    def _write(self, path: Path, data: Content, durable: bool) -> None:
        self._staging.mkdir(exist_ok=True)
        write_in_place(path, data, durable)

    def _stage(self, name: str) -> Path:
        # Whatever could make the place unusable must fail now: a committed plan has to be finished.
        path = inside(self.root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        self._staging.mkdir(exist_ok=True)
        staged = uuid.uuid4().hex
        self.plan.steps[name] = Step(staged=staged, before=file_digest(path))
        return self._staging / staged


def recover(root: Path, staging: Path) -> None:
    """Finish the change that a killed process had committed, or drop the one that it had not."""
    if not staging.exists():
        return
    path = staging / _PLAN
    if data := read_bytes(path) if path.exists() else None:  # a power cut can leave it empty
        _carry_out(parse_line(data, Plan, path, 1), root, staging)
    else:
        shutil.rmtree(staging, ignore_errors=True)


def _carry_out(plan: Plan, root: Path, staging: Path) -> None:
    """Every step can be repeated, so this may be killed and run again."""
    # Removals come first: on a disk that ignores case, a new name may be an old one's file.
    for name, step in sorted(plan.steps.items(), key=lambda item: item[1].staged is not None):
        path = inside(root, name)
        if file_digest(path) not in (None, step.before):
            continue
        with writing(path):
            if step.staged is None:
                _remove(root, name)
            elif (staged := inside(staging, step.staged)).exists():
                _replace(staged, path)
    if plan.lines:
        append_bytes(root / JOURNAL, plan.lines.encode(), sync=plan.durable)
    with writing(staging):
        (staging / _PLAN).unlink()
        shutil.rmtree(staging)


def _remove(root: Path, name: str) -> None:
    (root / name).unlink(missing_ok=True)
    with suppress(OSError):  # the folder still holds something
        for folder in PurePosixPath(name).parents[:-2]:
            (root / folder).rmdir()


def _replace(staged: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        staged.replace(path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        write(path, staged.read_bytes())  # its folder is a link to another disk
