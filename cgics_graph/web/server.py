"""Serving the application on loopback."""

import errno
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import uvicorn

from cgics_graph.errors import InputError, SetupError
from cgics_graph.web.app import create_app
from cgics_graph.web.background import Setup
from cgics_graph.web.guards import LOOPBACK
from cgics_graph.web.outlining import OutlineModel, load_sam
from cgics_graph.web.workspace import Workspace

GRACE_SECONDS = 3  # for requests that are in hand when the server stops


@contextmanager
def serving(setup: Setup, port: int = 0, make_outliner: Callable[[], OutlineModel] | None = None) -> Iterator[str]:
    """Serves in the background, and gives the page's address. Port 0 is any free one."""
    if not setup.photos.is_dir():
        raise InputError(f"There is no folder {setup.photos}.")
    with _listen(port) as listener:
        workspace = Workspace(setup, make_outliner or partial(load_sam, setup.settings.segmenter))
        token = secrets.token_urlsafe(24)
        config = uvicorn.Config(
            create_app(workspace, token),
            interface="asgi3",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            log_config=None,
            access_log=False,  # every line would hold the token
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="cgics-server", daemon=True)
        thread.start()
        workspace.scan_in_background()
        try:
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        finally:
            server.should_exit = True
            thread.join()
            workspace.close()


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        advice = " Choose another with --port, or leave --port out." if error.errno == errno.EADDRINUSE else ""
        raise SetupError(f"Cannot listen on port {port}: {error.strerror}.{advice}") from error
    # Connections inherit this. Without it, each small answer waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
