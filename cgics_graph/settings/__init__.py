"""Settings: what they are, and where they are read from."""

from cgics_graph.settings.graph import GraphSettings
from cgics_graph.settings.layers import Settings
from cgics_graph.settings.sections import (
    MllmSettings,
    PhotoSettings,
    SearchSettings,
    Section,
    SegmenterSettings,
    TraceSettings,
)

__all__ = [
    "GraphSettings",
    "MllmSettings",
    "PhotoSettings",
    "SearchSettings",
    "Section",
    "SegmenterSettings",
    "Settings",
    "TraceSettings",
]
