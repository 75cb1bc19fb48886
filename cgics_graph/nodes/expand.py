"""Ask for concepts. A round's requests are separate tasks, so they go out together."""

import time
from typing import Any

from cgics_graph.errors import EndpointUnavailableError
from cgics_graph.method.records import Reply, Request
from cgics_graph.runtime.run import Run
from cgics_graph.state import Expansion


def expand(state: Expansion, run: Run) -> dict[str, Any]:
    ask, episode = state["ask"], state["episode"]
    example, start = episode["examples"][state["reference"]], time.perf_counter()
    if ask.kind == "given":
        reply = Reply(concepts=episode["given"] or [])
    elif ask.kind == "vocabulary":
        reply = Reply(concepts=run.segmenter.vocabulary(example))
    else:
        try:
            reply = run.proposer.propose(example, ask, run.settings.search)
        except EndpointUnavailableError as error:
            if not ask.tried:  # nothing has been scored, so there is no best so far
                raise
            reply = Reply(error=str(error))
    return {"requests": [Request(**dict(ask), reply=reply, seconds=time.perf_counter() - start)]}
