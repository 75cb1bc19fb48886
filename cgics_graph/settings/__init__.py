"""Settings: what they are, and where they are read from."""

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
    "MllmSettings",
    "PhotoSettings",
    "SearchSettings",
    "Section",
    "SegmenterSettings",
    "Settings",
    "TraceSettings",
]
