"""The `cgics` command. Commands import what they use when they run, so that `--help` is instant."""

import os
import sys

from cgics_graph.errors import CgicsError


def main() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch on Linux: large tensors fault in far less
    from cgics_graph.cli.app import app

    try:
        app(prog_name="cgics")
    except CgicsError as error:
        from cgics_graph.cli.console import complain

        complain(f"Error: {error}")
        sys.exit(2)
