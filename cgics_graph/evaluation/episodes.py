"""Episode files: one JSON object a line, with paths relative to the file."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, StringConstraints

from cgics_graph.errors import InputError
from cgics_graph.io.files import json_line, parse_line, read_text, write
from cgics_graph.io.images import open_image
from cgics_graph.masks import Mask

IGNORE = 128
Shot = tuple[str, str]
"""An image and its mask."""
Group = Annotated[str, StringConstraints(strip_whitespace=True)]
"""A name that groups episodes, which a stray space must not split in two."""


class EvalEpisode(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # ids and categories are often numbers

    id: str
    source: Group = "all"
    category: Group
    reference_image: str | list[str]
    reference_mask: str | list[str]
    query_image: str
    query_mask: str | None
    """Null when the target is absent."""
    count: NonNegativeInt | None = None
    """How many objects the query holds, if that is known."""
    standard: bool = False
    """Whether it was drawn from a benchmark's standard lists and masks, as the paper's episodes were."""

    @property
    def shots(self) -> list[Shot]:
        images, masks = ([v] if isinstance(v, str) else v for v in (self.reference_image, self.reference_mask))
        if not images or len(images) != len(masks):
            raise InputError(f"Episode {self.id} needs one mask for each reference image.")
        return list(zip(images, masks, strict=True))

    def with_shots(self, shots: Sequence[Shot]) -> "EvalEpisode":
        images, masks = map(list, zip(*shots, strict=True))
        return self.model_copy(update={"reference_image": images, "reference_mask": masks})


def read_episodes(paths: Sequence[Path]) -> list[EvalEpisode]:
    episodes = []
    for path in paths:
        for number, line in enumerate(re.split("\r\n?|\n", read_text(path)), 1):
            if line.strip():
                episodes.append(_anchored(parse_line(line, EvalEpisode, path, number), path.parent.resolve()))
    for name, count in Counter(episode.id for episode in episodes).items():
        if count > 1:
            raise InputError(f"{count} episodes have the id {name!r}.")
    if not episodes:
        raise InputError("There are no episodes.")
    return episodes


def _anchored(episode: EvalEpisode, folder: Path) -> EvalEpisode:
    def place(name: str) -> str:
        path = folder / name.replace("\\", "/")
        if not path.is_file():
            raise InputError(f"Episode {episode.id} names {path}, which does not exist.")
        return str(path)

    query = {"query_image": place(episode.query_image), "query_mask": episode.query_mask and place(episode.query_mask)}
    return episode.model_copy(update=query).with_shots([(place(i), place(m)) for i, m in episode.shots])


def write_episodes(path: Path, episodes: Iterable[EvalEpisode]) -> None:
    write(path, b"".join(map(json_line, episodes)))


def read_truth(path: str) -> tuple[Mask, Mask]:
    """The target, and the pixels that count: 0 is background, 128 is ignored, anything else is the target."""
    image = open_image(path, "mask")
    values = np.asarray(image if len(image.getbands()) == 1 else image.convert("L"))
    ignored = values == IGNORE
    if (values == IGNORE - 1).any():  # in a mask that numbers its objects, 128 is one more object
        ignored[:] = False
    return (values != 0) & ~ignored, ~ignored


class Pool:
    """Every labelled photo of each category that the episodes mention."""

    def __init__(self, episodes: Iterable[EvalEpisode], seed: int) -> None:
        self._seed = seed
        self._shots: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for episode in episodes:
            query = [(episode.query_image, episode.query_mask)] if episode.query_mask else []
            self._shots[episode.source, episode.category].update([*episode.shots, *query])

    def references(self, episode: EvalEpisode, most: int) -> list[Shot]:
        """The episode's own references, then others of its category in a seeded order; never its query."""
        used = {episode.query_image, *(image for image, _ in episode.shots)}
        others = [shot for shot in self._shots[episode.source, episode.category].items() if shot[0] not in used]
        random.Random(f"{self._seed}/{episode.id}").shuffle(others)
        return [*episode.shots, *others][:most]
