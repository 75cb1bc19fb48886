"""Turn the input into an episode of handles."""

from collections.abc import Mapping
from typing import Any

from cgics_graph.runtime.inputs import load_episode
from cgics_graph.runtime.outlining import outlined
from cgics_graph.runtime.run import Run
from cgics_graph.state import Input


def prepare(state: Mapping[str, Any], run: Run) -> dict[str, Any]:
    episode = load_episode(state, run.id)
    episode["examples"] = [outlined(example, run) for example in episode["examples"]]
    # The raw input may hold pixels, and a reused thread holds the last run's results: both go.
    return {**dict.fromkeys(Input.__annotations__), "episode": episode, "searches": None, "exemplars": None}
