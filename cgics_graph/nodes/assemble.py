"""Finish a class from whatever mask the last node left. Then begin the next class, or make the output."""

from typing import Any

from cgics_graph.log import log
from cgics_graph.runtime.objects import objects_of
from cgics_graph.runtime.output import confidence, output_of
from cgics_graph.runtime.recorder import Recorder
from cgics_graph.runtime.run import Run
from cgics_graph.runtime.traces import trace_of
from cgics_graph.state import Finding, State, cleared


def assemble(state: State, run: Run) -> dict[str, Any]:
    findings, episodes = [*state["findings"], _finding(state, run)], state["episodes"]
    if len(findings) < len(episodes):
        run.recorder = Recorder()
        return {**cleared(), "findings": findings, "episode": episodes[len(findings)]}
    by_label = {episode["label"]: finding for episode, finding in zip(episodes, findings, strict=True)}
    out = output_of(by_label, state["mask"].shape, run.settings)
    if run.stash:
        run.stash.finished = True
    log.info("run_finished", run_id=out["trace"].run_id, concept=out["concept"], present=out["present"])
    return {**out, "findings": findings}


def _finding(state: State, run: Run) -> Finding:
    evidence, score = state.get("evidence"), state.get("score")
    drawn_score = confidence(evidence, evidence.area > 0, run.settings.search) if evidence else None
    own_score = None if score == drawn_score else score
    score_of_new = confidence(evidence, True, run.settings.search) if own_score is None else own_score
    return Finding(
        instances=objects_of(state["mask"], state.get("instances") or [], score_of_new, state["episode"]),
        concept=state.get("concept"),
        evidence=evidence,
        own_score=own_score,
        trace=trace_of(state, run),
    )
