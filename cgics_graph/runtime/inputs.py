"""The graph's input, checked and loaded."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from cgics_graph.errors import InputError, unknown
from cgics_graph.io.images import Bands, load_photo
from cgics_graph.profiles.sources import Source
from cgics_graph.state import Episode, Input, Output

_KEYS = list(Input.__annotations__)
# A host's own keys are often close to the others: "labels", "concept", "profiles".
_DISTINCTIVE_KEYS = ("query", "references", "counterexamples")
_NEAR = 0.85


def load_episodes(given: Any, run_id: str, bands: Bands | None, in_host: bool) -> list[Episode]:
    """One episode a class. `given` is a dict, or a host's state as a dataclass or a model."""
    if isinstance(given, Mapping):
        _check_keys(given, in_host)
    elif hasattr(given, "query"):
        given = {key: getattr(given, key, None) for key in _KEYS}
    else:
        raise InputError(f"The input must be a dict, not {type(given).__name__}.")
    if given.get("query") is None:
        raise InputError("The input needs a query: the photo to segment.")
    source = Source.load(
        given.get("references"),
        given.get("profile"),
        given.get("label"),
        given.get("concepts"),
        given.get("counterexamples"),
        bands,
    )
    query = load_photo(given["query"], "query", bands)
    return [source.episode(label, query, run_id) for label in source.labels]


def _check_keys(given: Mapping[str, Any], in_host: bool) -> None:
    """Refuse a key that is not ours. A host passes its whole state, so there only a misspelling is refused."""
    for key in given:
        if key in _KEYS:
            continue
        if not in_host or _is_misspelt(key, given):
            raise InputError(unknown("input key", key, _KEYS))


def _is_misspelt(key: str, given: Mapping[str, Any]) -> bool:
    """Whether `key` is nearly one of our keys that the input lacks."""
    if key in Output.__annotations__:
        return False
    lacking = [ours for ours in _DISTINCTIVE_KEYS if ours not in given]
    return bool(get_close_matches(str(key), lacking, cutoff=_NEAR))
