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
        self.behave, self.bodies, self.headers = lambda body: says(), [], []
        self.mllm = {"base_url": f"http://127.0.0.1:{self.server_port}/v1", "model": f"mock-{next(_names)}"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        status, reply, *headers = self.server.behave(body)
        if not isinstance(reply, GeneratorType):
            reply = [(reply if isinstance(reply, str) else json.dumps(reply)).encode()]
        with suppress(OSError):
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in reply:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass
