"""HTML pages. Every value is escaped, so text from models and file names stays text."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from cgics_graph.tracing.wording import counted, setting


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("cgics_graph.pages"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["fixed"] = lambda value, digits=2: "\u2013" if value is None else f"{value:.{digits}f}"
    environment.filters["signed"] = lambda value: f"{value:+.1f}"
    environment.filters["counted"] = counted
    environment.filters["setting"] = setting
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def render_in_pieces(template: str, **values: Any) -> Iterator[bytes]:
    """For a page that grows with a folder, and so should never be in memory whole."""
    return (piece.encode(errors="replace") for piece in _environment().get_template(template).generate(**values))


def href(path: str) -> str:
    """The address of a file. It is quoted, so that no name can be taken for a scheme, a host or a fragment."""
    return Path(path).as_uri() if Path(path).is_absolute() else quote(os.fsencode(path))
