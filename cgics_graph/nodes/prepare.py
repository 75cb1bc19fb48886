"""Outline the objects that the references mark with boxes or points."""

from typing import Any

from cgics_graph.runtime.outlining import outlined
from cgics_graph.runtime.run import Run
from cgics_graph.state import State


def prepare(state: State, run: Run) -> dict[str, Any]:
    episode = state["episode"]
    return {"episode": {**episode, "examples": [outlined(example, run) for example in episode["examples"]]}}
