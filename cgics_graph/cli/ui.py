"""`cgics ui`."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cgics_graph.cli import options as o


@o.grouped
def ui(
    photos: Annotated[Path, Argument(metavar="PHOTOS", help="A folder of photos.")],
    out: Annotated[Path, Option(help="The result folder. It may hold an earlier job's results.")],
    options: o.SettingsOptions,
    port: Annotated[int, Option(min=0, max=65535, help="Default: any free port.", show_default=False)] = 0,
) -> None:
    """Mark, run, review, correct and export, in a browser."""
    from cgics_graph.cli.console import say
    from cgics_graph.web.background import Setup
    from cgics_graph.web.server import serving

    with serving(Setup(photos, out, options.load()), port) as address:
        # The first Ctrl+C lets the folder's summary files be brought up to date. A second one stops at once.
        stop_at_once = signal.signal(signal.SIGINT, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            # No browser is started: its command line would show the token to every user of the machine.
            say(f"Open {address}")
            say("Every change is saved as you make it. Ctrl+C stops the server.")
            while True:
                time.sleep(60)
        signal.signal(signal.SIGINT, stop_at_once)
        say("Stopping.")
