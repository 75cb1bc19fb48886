"""Who may talk to the server: only the person who was shown its URL, and only from its own page."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
LOCAL_NAMES = (LOOPBACK, "localhost")
MAX_BODY_BYTES = 32 * 2**20
PUBLIC = "/static/"  # the package's own scripts and styles; a module's imports cannot carry a token
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # the token is in the page's address
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guards:
    """Middleware. The token travels in each URL: a cookie would also be sent to every other port of this machine."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._refusal(Request(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> JSONResponse | None:
        # Another site can point its own name at this machine, but the browser then sends that name.
        # Any port will do, so that a tunnel can use another one than the server's.
        host = request.headers.get("host", "")
        if host.partition(":")[0] not in LOCAL_NAMES:
            return message_response(403, f"Open this page at {LOOPBACK} or localhost.")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return message_response(403, "Requests from other pages are refused.")

        given = request.query_params.get("token", "").encode(errors="replace")
        if not request.scope["path"].startswith(PUBLIC) and not secrets.compare_digest(given, self._token):
            return message_response(401, "Open the address that `cgics ui` printed. It is new at every start.")

        if "transfer-encoding" in request.headers:
            return message_response(411, "A request must state its length.")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return message_response(413, f"The request is larger than the limit of {MAX_BODY_BYTES // 2**20} MB.")
        return None


def message_response(status: int, message: str) -> JSONResponse:
    """Every refusal and error has this shape, and the page shows its text."""
    return JSONResponse({"message": message.encode(errors="replace").decode()}, status)
