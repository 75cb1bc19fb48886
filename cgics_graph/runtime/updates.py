"""Check what a user's node returns. LangGraph would drop a misspelt key in silence, and pass a wrong value on."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from langgraph.types import Overwrite
from pydantic import TypeAdapter, ValidationError

from cgics_graph.errors import RunError, problems, unknown
from cgics_graph.masks import Instance, union
from cgics_graph.method.records import Ask, Exemplar, Request, Search, Selection
from cgics_graph.settings.sections import Unit
from cgics_graph.state import Episode
from cgics_graph.tracing.schema import Evidence

_ROUND = {"tree": Search, "asks": list[Ask], "requests": list[Request]}
_BRANCHES = {"searches": dict[int, Search], "exemplars": dict[int, list[Exemplar]]}
_CHOICE = {**_BRANCHES, "selection": Selection}
_ANSWER = {
    "mask": Any,
    "instances": list[Instance],
    "concept": str | None,
    "score": Unit,
    "present": bool,
    "evidence": Evidence,
}

# What a node may return, in the place of each built-in node or after it.
_WRITES: dict[str, Mapping[str, Any]] = {
    "prepare": {"episode": Episode},
    "search": _BRANCHES,
    "expand": _ROUND,
    "score": _ROUND,
    "prune": _ROUND,
    "stitch": _BRANCHES,
    "select": _CHOICE,
    "joint_prompt": _ANSWER,
}
# What later nodes cannot do without.
_MUST_WRITE = {
    "search": "searches",
    "expand": "requests",
    "prune": "asks",
    "select": "selection",
    "joint_prompt": "mask",
}


def checked_update(update: Any, state: Mapping[str, Any], name: str, after: str | None) -> dict[str, Any]:
    """The update of the user's node `name`, which follows the node `after` or else replaces the built-in `name`."""
    try:
        return _checked({} if update is None else update, state, name, after)
    except ValueError as error:
        raise RunError(f"The node {name!r} returned a wrong update. {error}") from None


def _checked(update: Any, state: Mapping[str, Any], name: str, after: str | None) -> dict[str, Any]:
    if not isinstance(update, Mapping):
        raise ValueError(f"Expected a dict or None; got {type(update).__name__}.")
    kinds = _WRITES[after or name]
    checked = {}
    for key, value in update.items():
        if key not in kinds:
            raise ValueError(unknown("key", key, kinds))
        try:
            checked[key] = _adapter(kinds[key]).validate_python(value)
        except ValidationError as error:
            raise ValueError(f"{key!r}: {problems(error)}.") from None
    if "episode" in checked:
        _check_episode(checked["episode"], state["episode"])
    _check_references(checked, len(state["episode"]["examples"]))
    if checked.keys() & _ANSWER.keys():
        _check_answer(checked, state["episode"]["query"].size_hw)
    if name in _MUST_WRITE and _MUST_WRITE[name] not in checked:
        raise ValueError(f"It must have {_MUST_WRITE[name]!r}.")
    if "requests" in checked and name != "expand":
        # Each `expand` adds its own request to the list. Any other node saw the whole list, and returns all of it.
        checked["requests"] = Overwrite(checked["requests"])
    return checked


def _check_episode(new: Episode, old: Episode) -> None:
    if not new["examples"]:
        raise ValueError("'episode' must keep at least one of its 'examples'.")
    expected, actual = (episode["query"] and episode["query"].size_hw for episode in (old, new))
    if actual != expected:
        raise ValueError(f"'episode' must keep a 'query' of shape {expected}, which the mask must fit; got {actual}.")


def _check_references(update: Mapping[str, Any], count: int) -> None:
    trees = [*update.get("searches", {}).values(), *filter(None, [update.get("tree")])]
    for number in (*update.get("searches", {}), *update.get("exemplars", {}), *(tree.reference for tree in trees)):
        if not 0 <= number < count:
            raise ValueError(f"There is no reference {number}: they are numbered 0 to {count - 1}.")


def _check_answer(update: dict[str, Any], size_hw: tuple[int, int]) -> None:
    """The mask and the instances must fit the query. Instances alone bring their union as the mask."""
    for instance in update.get("instances", []):
        if instance.size_hw != size_hw:
            raise ValueError(f"'instances' must lie in a frame of shape {size_hw}; got {instance.size_hw}.")
    if "mask" not in update and "instances" in update:
        update["mask"] = union(update["instances"], size_hw)
    if "mask" not in update:
        if "present" in update:
            raise ValueError("'present' follows the mask: return an empty 'mask' to say \"not here\".")
        return
    mask = update["mask"]
    if not isinstance(mask, np.ndarray):
        raise ValueError(f"'mask' must be a bool array of shape {size_hw}; got {type(mask).__name__}.")
    if mask.dtype != bool or mask.shape != size_hw:
        raise ValueError(f"'mask' must be a bool array of shape {size_hw}; got {mask.dtype} of shape {mask.shape}.")
    update["present"] = bool(mask.any())


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
