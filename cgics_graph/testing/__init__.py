"""Fakes for tests, ours and yours. Nothing here is on a default path."""

from cgics_graph.testing.scripted import ScriptedProposer, ScriptedSegmenter, toy_input

__all__ = ["ScriptedProposer", "ScriptedSegmenter", "toy_input"]
