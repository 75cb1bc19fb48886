"""The application: the page, its requests, and how a fault becomes a message."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from cgics_graph.batch.folder import ChangedError
from cgics_graph.errors import CgicsError, InputError, problems
from cgics_graph.io.files import confined_to
from cgics_graph.web.guards import PUBLIC, Guards, message_response
from cgics_graph.web.routes import folder, labels, photos
from cgics_graph.web.workspace import Workspace

STATIC = Path(__file__).with_name("static")


def create_app(workspace: Workspace, token: str) -> ASGIApp:
    app = FastAPI(openapi_url=None)
    app.state.workspace = workspace
    for routes in (folder, labels, photos):
        app.include_router(routes.router, prefix="/api")
    app.mount(PUBLIC.rstrip("/"), StaticFiles(directory=STATIC))
    app.get("/")(lambda: FileResponse(STATIC / "index.html"))
    for kind in (CgicsError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _explain)

    async def confined(scope: Scope, receive: Receive, send: Send) -> None:
        with confined_to(workspace.setup.roots):
            await app(scope, receive, send)

    return Guards(confined, token)


def _explain(request: Request, error: Any) -> JSONResponse:
    """The status tells the page what to do: merge after a 409, try again after a 5xx, and otherwise give up."""
    if isinstance(error, ChangedError):
        return message_response(409, str(error))
    if isinstance(error, InputError):
        return message_response(400, str(error))
    if isinstance(error, CgicsError):
        return message_response(503, str(error))
    if isinstance(error, RequestValidationError):
        return message_response(400, f"The request is not valid. {problems(error)}")  # type: ignore[arg-type]
    if isinstance(error, HTTPException):
        return message_response(error.status_code, error.detail)
    return message_response(500, f"The server failed with {type(error).__name__}. Its terminal has the details.")
