"""A chat endpoint on loopback. Set `behave` to a function from a request's body to (status, body, headers)."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from types import GeneratorType

_names = count()


def says(content='{"concepts": ["dog"]}', finish="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}


def refuses(status, message):
    return status, {"error": {"message": message}}


class MockServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behave = lambda body: says()
        self.bodies = []
        self.headers = []
        self.callers = []  # the port that each request came from
        self.connections = 0
        self.changed = threading.Condition()
        self.mllm = {"base_url": f"http://127.0.0.1:{self.server_port}/v1", "model": f"mock-{next(_names)}"}

    def connections_fall_to(self, count):
        with self.changed:
            return self.changed.wait_for(lambda: self.connections == count, timeout=10)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # connections stay open, as a real server's do
    disable_nagle_algorithm = True

    def handle(self):
        self._count(+1)
        with suppress(OSError):
            super().handle()
        self._count(-1)

    def _count(self, change):
        with self.server.changed:
            self.server.connections += change
            self.server.changed.notify_all()

    def do_POST(self):
        self.server.callers.append(self.client_address[1])
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        status, reply, *headers = self.server.behave(body)
        self.send_response(status)
        if isinstance(reply, GeneratorType):
            self.send_header("connection", "close")
        else:
            reply = [(reply if isinstance(reply, str) else json.dumps(reply)).encode()]
            self.send_header("content-length", len(reply[0]))
        for name, value in dict(*headers).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in reply:
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass
