"""Keep the photos of a run that stopped half-way, so that it can go on. Its checkpoints hold only their handles.

A photo with a path is read again from there. Any other is written to a private folder when the run pauses or fails,
and deleted when the run finishes. A profile's photos can also be read again from the profile's file.
"""

import atexit
import hashlib
import io
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from cgics_graph.errors import CgicsError, InputError
from cgics_graph.io.files import write
from cgics_graph.io.images import Photo, load_photo
from cgics_graph.log import log
from cgics_graph.profiles.profile import Profile
from cgics_graph.state import Episode

KEPT_DAYS = 30  # after this long, a run that was never resumed loses its photos


class Stash:
    """One checkpointed call's photos that have no file of their own."""

    def __init__(self, durable: bool) -> None:
        """`durable` says whether the checkpoints outlive this process, as the photos then must."""
        self.finished = False
        self._durable = durable
        self._held: dict[str, Photo] = {}
        self._run_id: str | None = None

    def hold(self, episode: Episode) -> None:
        """Note the photos of an episode that was just loaded."""
        self._run_id = episode["run_id"]
        self._held |= {photo.key: photo for photo in _photos(episode) if photo.path is None}

    def restored(self, episode: Episode) -> Episode:
        """An episode that may have come from a checkpoint, with pixels behind all its handles."""
        if episode.keys() != Episode.__annotations__.keys():
            raise InputError("This run was begun by another release of cgics-graph. Start it again from its input.")
        self._run_id = episode["run_id"]

        def restore(photo: Photo) -> Photo:
            return photo if photo.path else self._photo(photo, episode["profile_path"])

        return {
            **episode,
            "query": episode["query"] and restore(episode["query"]),
            "examples": [one.model_copy(update={"photo": restore(one.photo)}) for one in episode["examples"]],
            "counterexamples": [restore(photo) for photo in episode["counterexamples"]],
        }

    @contextmanager
    def kept_unless_finished(self) -> Iterator[None]:
        try:
            yield
        finally:
            try:
                self._close()
            except (OSError, RuntimeError, CgicsError) as error:
                # The pause or the error that ends the call matters more. Resuming will say if a photo is gone.
                log.warning("photos_not_kept", run_id=self._run_id, error=str(error))

    def _close(self) -> None:
        if not self._held:
            return
        folder = self._folder()
        if self.finished:
            shutil.rmtree(folder, ignore_errors=True)
            return
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _forget_abandoned(folder.parent)
        for photo in self._held.values():
            if not (path := self._file(photo)).exists():
                write(path, _packed(photo))

    def _photo(self, handle: Photo, profile_path: str | None) -> Photo:
        if handle.key not in self._held and (path := self._file(handle)).exists():
            self._held[handle.key] = _unpacked(path, handle)
        if handle.key not in self._held and profile_path and Path(profile_path).exists():
            profile = Profile.load(profile_path)
            self._held |= {stored.photo.key: stored.photo for stored in (*profile.photos, *profile.counterexamples)}
        return self._held.setdefault(handle.key, handle)

    def _folder(self) -> Path:
        root = durable_folder() if self._durable else _process_folder()
        return root / _file_name(str(self._run_id))

    def _file(self, photo: Photo) -> Path:
        return self._folder() / f"{_file_name(photo.key)}.npy"


def durable_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cgics-graph" / "paused"


@cache
def _process_folder() -> Path:
    folder, owner = tempfile.mkdtemp(prefix="cgics-paused-"), os.getpid()

    def remove() -> None:
        if os.getpid() == owner:  # a forked child inherits this handler, and its parent still needs the folder
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    return Path(folder)


def _file_name(text: str) -> str:
    """Ids come from a checkpoint, so they are never used as paths themselves."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _forget_abandoned(root: Path) -> None:
    for folder in root.iterdir():
        if time.time() - folder.stat().st_mtime > KEPT_DAYS * 24 * 3600:
            shutil.rmtree(folder, ignore_errors=True)


def _photos(episode: Episode) -> list[Photo]:
    photos = [*(example.photo for example in episode["examples"]), *episode["counterexamples"]]
    return photos if episode["query"] is None else [*photos, episode["query"]]


def _packed(photo: Photo) -> bytes:
    """The photo at full size. A profile's has only its working pixels, which enlarging would change."""
    pixels = photo.full_pixels()
    if pixels is not photo.pixels and load_photo(pixels) != photo:
        pixels = photo.pixels
    buffer = io.BytesIO()
    np.save(buffer, pixels)
    return buffer.getvalue()


def _unpacked(path: Path, handle: Photo) -> Photo:
    pixels = np.load(path)
    return load_photo(pixels) if pixels.shape[:2] == handle.size_hw else Photo.of(pixels, handle.size_hw)
