"""Which of the photos that an annotation file names is the one in hand."""

import filecmp
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cgics_graph.errors import InputError, unknown
from cgics_graph.io.annotations.shapes import fold
from cgics_graph.io.files import allowed

_ANY_PHOTOS = re.compile(r"\.*|(jpeg)?images?|imgs?|photos?|pictures?|pics|data(set)?|sources?|raw|inputs?|default")
_SPLIT = re.compile(r"(train|val|valid|test)\d*")
_ABSOLUTE = re.compile(r"[/\\]|[a-zA-Z]+:")


@dataclass(frozen=True)
class Subject:
    """The photo that an annotation file is read for."""

    size_hw: tuple[int, int]
    file: Path
    """The annotation file."""
    path: str | None = None
    original_name: str | None = None
    """What the user says the file calls the photo."""

    @property
    def name(self) -> str | None:
        return self.original_name or self.path


def pick_image(names: Sequence[str], photo: Subject) -> int:
    """The position of the name whose path agrees with the photo's furthest from the end."""
    if photo.name is None:
        if len(names) == 1:
            return 0
        raise InputError(
            f'it describes {len(names)} images. Give the photo as a path, or its name there as "original_name".'
        )
    ours = _parts(photo.name)
    scores = [_agreement(_parts(name), ours) for name in names]
    best = max(scores, default=0)
    if not best and len(names) != 1:
        raise InputError(f"{unknown('image', Path(photo.name).name, names[:20])} {_way_on('NAME')}")
    if scores.count(best) > 1:
        alike = ", ".join([name for name, score in zip(names, scores, strict=True) if score == best][:5])
        raise InputError(f"{scores.count(best)} of its images could be {photo.name}: {alike}. {_way_on('NAME')}")
    chosen = names[scores.index(best)]
    if not best or (not photo.original_name and _is_another_folders(chosen, names, photo)):
        raise InputError(f"it describes {chosen}, and the photo is {photo.name}. {_way_on(chosen)}")
    return scores.index(best)


def _way_on(name: str) -> str:
    return (
        f'If the photo was only renamed or moved, give the reference "original_name": "{name}" '
        "(--original-name IMAGE NAME)."
    )


def _parts(name: str) -> list[str]:
    """The file's name, and then its folders from the nearest outward."""
    return [part for part in fold(name).replace("\\", "/").split("/")[::-1] if part] or [""]


def _agreement(theirs: list[str], ours: list[str]) -> float:
    """A point for each folder in common. A photo that was converted to another file type gets half a point less."""
    if PurePosixPath(theirs[0]).stem != PurePosixPath(ours[0]).stem:
        return 0
    return _shared_length(theirs[1:], ours[1:]) + (1 if theirs[0] == ours[0] else 0.5)


def _is_another_folders(name: str, names: Sequence[str], photo: Subject) -> bool:
    """Whether a name that ends like the photo's is a different photo. Data sets get moved, so a folder may differ."""
    ours = _parts(str(photo.path))
    theirs = _parts(name)
    depth = 1 + _shared_length(theirs[1:], ours[1:])
    if depth >= min(len(theirs), len(ours)) or theirs[depth] in (".", ".."):
        return False
    their_folder, our_folder = theirs[depth], ours[depth]

    numbered_alike = re.sub(r"\d+", "#", their_folder) == re.sub(r"\d+", "#", our_folder)
    other_split = _SPLIT.fullmatch(their_folder) and _SPLIT.fullmatch(our_folder)
    ours_is_listed = any(_parts(other)[depth : depth + 1] == [our_folder] for other in names)
    if numbered_alike or other_split or ours_is_listed or _is_another_file(name, photo):
        return True

    says_nothing = any(_ANY_PHOTOS.fullmatch(folder) or _SPLIT.fullmatch(folder) for folder in (theirs[1], ours[1]))
    side_by_side = Path(str(photo.path)).parent == photo.file.absolute().parent
    return not (says_nothing or side_by_side or _ABSOLUTE.match(name))


def _is_another_file(name: str, photo: Subject) -> bool:
    """Whether the name leads to files, and none of them has the photo's content."""
    ours = Path(str(photo.path))
    candidates = [folder / name.replace("\\", "/") for folder in (photo.file.absolute().parent, *ours.parents[1:3])]
    same_kind = [file for file in candidates if file.suffix == ours.suffix and allowed(file)]
    present = [file for file in same_kind if os.path.isfile(file)]  # noqa: PTH113 (Path.is_file raises on a long name)
    return bool(present) and not any(filecmp.cmp(file, ours, shallow=False) for file in present)


def _shared_length(a: Sequence[str], b: Sequence[str]) -> int:
    differing = (position for position, (one, other) in enumerate(zip(a, b, strict=False)) if one != other)
    return next(differing, min(len(a), len(b)))
