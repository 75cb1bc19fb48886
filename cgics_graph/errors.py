"""Errors, split by who must act. Each names its cause and survives pickling."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError


class CgicsError(Exception):
    """The base of every error. One raised during a run carries the trace so far."""

    trace: Any = None
    """A `Trace`, or None. Every module imports this one, so it cannot import the type."""


class InputError(CgicsError, ValueError):
    """A photo, mask, annotation, profile, trace or input key is wrong."""


class SettingsError(CgicsError, ValueError):
    """A setting is misspelt or out of range."""


class SetupError(CgicsError):
    """Weights, a package or a device are missing."""


class OutputError(CgicsError):
    """Results cannot be written where they were asked for."""


class EndpointError(CgicsError):
    """The MLLM endpoint gave no answer."""


class EndpointUnavailableError(EndpointError):
    """The endpoint is down, overloaded or too slow, or could not serve this one request."""


class EndpointAuthError(EndpointError):
    """The endpoint refused the key."""


class EndpointModelError(EndpointError):
    """The endpoint has no such model."""


class RunError(CgicsError):
    """A model or a node failed unexpectedly. `__cause__` holds the original error, if there was one."""


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`."""
    known = sorted(known)
    close = get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}."


def problems(error: "ValidationError") -> str:
    """The first few faults of a validation, without the values, which may be secret."""
    faults = [(".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()]
    return "; ".join(f"{place}: {text}" if place else text for place, text in faults[:3])
