"""An annotation file or a mask, as labelled objects."""

from collections.abc import Sequence
from typing import Any

from cgics_graph.io.images import Photo
from cgics_graph.io.references import load_classes
from cgics_graph.masks import Region


def read_objects(
    source: Any, photo: Photo, labels: Sequence[str] = (), original_name: str | None = None
) -> dict[str, list[Region]]:
    classes = load_classes([{"image": photo, "mask": source}])
    return {label: [Region.of(example.mask, photo.size_hw)] for label, (example,) in classes.items()}
