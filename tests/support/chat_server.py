"""A scripted OpenAI-compatible server on the loopback interface."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Response:
    """An exact response. A body that is not bytes is sent as JSON."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


def completion(message, finish_reason=None):
    reason = finish_reason or ("tool_calls" if message.get("tool_calls") else "stop")
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return Response(200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})


class ChatServer(ThreadingHTTPServer):
    """`script(request)` returns an assistant message, a `Response`, or None to drop the connection."""

    request_queue_size = 512

    def __init__(self, script, route="chat/completions"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.path = f"/v1/{route}"
        self.requests = []
        self.headers = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # A test may kill the client.
            super().handle()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers.append(self.headers)
        response = self.server.script(request) if self.path == self.server.path else Response(404)
        if response is None:
            self.close_connection = True
            return
        if not isinstance(response, Response):
            response = completion(response)
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        for name, value in {"Content-Length": len(body), **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
