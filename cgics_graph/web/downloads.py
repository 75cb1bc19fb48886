"""An export as one zip file, made while it is sent, so that it takes neither memory nor a second copy on disk."""

import secrets
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from cgics_graph.errors import InputError
from cgics_graph.io.files import check_allowed

CHUNK_BYTES = 2**20


class Downloads:
    """Only the last export can be fetched, since each one rewrites the files of the one before."""

    def __init__(self) -> None:
        self._ticket: str | None = None
        self._files: Sequence[Path] = ()

    def offer(self, files: Sequence[Path]) -> str:
        for path in files:
            check_allowed(path)
        self._ticket = secrets.token_hex(8)
        self._files = files
        return self._ticket

    def zipped(self, ticket: str, root: Path) -> Iterator[bytes]:
        if ticket != self._ticket:
            raise InputError("A later export has replaced this one. Export again.")
        return _zipped(self._files, root)


class _Outbox:
    """A file that only collects what is written to it."""

    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: bytes, /) -> int:
        self._written += data
        return len(data)

    def flush(self) -> None: ...

    def close(self) -> None: ...

    def take(self) -> bytes:
        data = bytes(self._written)
        self._written.clear()
        return data


def _zipped(files: Sequence[Path], root: Path) -> Iterator[bytes]:
    outbox = _Outbox()
    with zipfile.ZipFile(outbox, "w") as archive:  # not compressed: nearly all of it is photos
        for path in files:
            entry = zipfile.ZipInfo.from_file(path, path.relative_to(root), strict_timestamps=False)
            with path.open("rb") as source, archive.open(entry, "w") as member:
                while chunk := source.read(CHUNK_BYTES):
                    member.write(chunk)
                    yield outbox.take()
    yield outbox.take()
