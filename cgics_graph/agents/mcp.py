"""The tool as an MCP server."""

from collections.abc import Sequence
from inspect import Parameter, Signature
from itertools import cycle
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cgics_graph.agents.request import SegmentRequest
from cgics_graph.agents.tool import DESCRIPTION, NAME, checked_roots, summarise
from cgics_graph.errors import CgicsError, OutputError, SetupError
from cgics_graph.io.drawing import COLOURS, encode, overlay, shrink
from cgics_graph.io.files import check_allowed, confined_to, write
from cgics_graph.io.images import load_photo

try:
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Image
    from mcp.server.mcpserver.exceptions import ToolError
except ImportError as error:
    raise SetupError("The MCP package is missing. In the project's folder, run: pip install '.[mcp]'") from error

PICTURE_SIDE = 768


class _Request(SegmentRequest):
    save_mask: str | None = Field(None, description="A new .png file to save the mask in, of all classes together.")


def mcp_server(roots: Sequence[str | Path], graph: Any) -> MCPServer:
    folders, server = checked_roots(roots), MCPServer("cgics")

    def segment(**arguments: Any) -> list[Any]:
        try:
            with confined_to(folders):
                return _answer(_Request(**arguments), graph, folders)
        except CgicsError as error:
            raise ToolError(str(error)) from error

    # MCP reads a tool's schema from its signature.
    segment.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=Parameter.empty if field.is_required() else None,
                annotation=Annotated[field.annotation, Field(description=field.description)],
            )
            for name, field in _Request.model_fields.items()
        ]
    )
    where = f" Files must be under: {', '.join(map(str, folders))}."
    server.add_tool(segment, name=NAME, description=DESCRIPTION + where, structured_output=False)
    return server


def _answer(request: _Request, graph: Any, folders: list[Path]) -> list[Any]:
    target = folders[0] / request.save_mask if request.save_mask else None
    if target:
        check_allowed(target)
        if target.suffix.lower() != ".png" or target.exists() or target.is_symlink():
            raise OutputError("save_mask must name a .png file that does not exist yet.")
    answer = request.run(graph, folders)
    summary = summarise(answer)
    if target:
        write(target, encode(answer["mask"].astype(np.uint8) * np.uint8(255), "png"))
        summary += f"\nThe mask is saved in {target}."
    bands = answer["trace"].settings["photos"]["bands"]
    picture = shrink(load_photo(folders[0] / request.query, bands=bands and tuple(bands)).pixels, PICTURE_SIDE)
    for found, colour in zip(answer["classes"].values(), cycle(COLOURS), strict=False):
        picture = overlay(picture, found["mask"], colour)
    return [summary, Image(data=encode(picture), format="jpeg")]
