"""The `cgics` command. Commands import what they use when they run, so that `--help` is instant."""

import os
import signal
import sys
import warnings

from cgics_graph.errors import CgicsError

_SHOW_CURSOR = b"\x1b[?25h"


def _stop_now(*_: object) -> None:
    """Every write is atomic, so there is no reason to wait for a model or an endpoint to finish."""
    os.write(2, _SHOW_CURSOR * os.isatty(2) + b"\nStopped. The same command resumes a job.\n")
    os._exit(130)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """As one plain line. The file and source line that Python adds mean nothing to the command's user."""
    from cgics_graph.cli.console import complain

    complain(f"Warning: {message}")


def main() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch on Linux: large tensors fault in far less
    from cgics_graph.cli.app import app

    before = signal.signal(signal.SIGINT, _stop_now)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="cgics")
    except CgicsError as error:
        from cgics_graph.cli.console import complain

        complain(f"Error: {error}")
        sys.exit(2)
    finally:
        signal.signal(signal.SIGINT, before)
