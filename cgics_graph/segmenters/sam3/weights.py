"""Finding SAM3's weights. This loads no model code, since `auto` asks before it knows that it wants SAM3."""

from pathlib import Path

from cgics_graph.errors import SetupError
from cgics_graph.models.hub import WEIGHTS, cached, fetch

CHECKPOINT = "sam3.pt"


def weights_file(name: str) -> str:
    """Which of the hub's two copies to use: Meta's checkpoint only if it is on disk and transformers' is not."""
    return CHECKPOINT if cached(name) is None and cached(name, CHECKPOINT) else WEIGHTS


def fetch_weights(name: str, file: str | None = None) -> Path:
    try:
        return fetch(name, file or weights_file(name))
    except SetupError as error:
        raise type(error)(
            f"{error} Or point segmenter.weights at a folder or sam3.pt that you have, or use the lite back end."
        ) from error
