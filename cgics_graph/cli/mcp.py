"""`cgics mcp`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cgics_graph.cli import options as o


@o.grouped
def mcp(
    root: Annotated[list[Path], Option(help="A folder that the tool may read and write. Repeat for more.")],
    options: o.SettingsOptions,
) -> None:
    """Serve the tool over MCP on standard input and output."""
    from cgics_graph.agents.mcp import mcp_server
    from cgics_graph.topology import build_graph

    mcp_server(root, build_graph(options.load())).run()
