"""Segment by example. Names load on first use, so that importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cgics_graph.errors import CgicsError

if TYPE_CHECKING:
    from cgics_graph.profiles.fitting import fit
    from cgics_graph.profiles.profile import Profile
    from cgics_graph.runtime.output import to_json
    from cgics_graph.settings import Settings
    from cgics_graph.topology import build_graph, graph
    from cgics_graph.tracing.schema import Trace

__all__ = ["CgicsError", "Profile", "Settings", "Trace", "build_graph", "fit", "graph", "to_json"]

_HOMES = {
    "Profile": "profiles.profile",
    "Settings": "settings",
    "Trace": "tracing.schema",
    "build_graph": "topology",
    "fit": "profiles.fitting",
    "graph": "topology",
    "to_json": "runtime.output",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
