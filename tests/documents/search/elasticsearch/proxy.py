"""An HTTP or HTTPS server on loopback that records requests, and passes them on or answers as a test says."""

import http.client
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes


def error(status, kind, reason="as the test says", **headers):
    return status, {"error": {"type": kind, "reason": reason}, "status": status}, headers


class Proxy(ThreadingHTTPServer):
    """`answer(request)` returns (status, body) or (status, body, headers), or None to drop the connection."""

    request_queue_size = 64

    def __init__(self, upstream_port=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.upstream_port = upstream_port
        self.answer = self.forward
        self.seen = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream_port, timeout=60)
        try:
            connection.request(request.method, request.target, request.body or None, request.headers)
            reply = connection.getresponse()
            return reply.status, json.load(reply)
        finally:
            connection.close()

    def once(self, part, answer):
        """Answers the next request whose target holds `part`, and passes on all others."""
        pending = [answer]
        self.answer = lambda request: (pending.pop() if pending and part in request.target else self.forward)(request)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Seen(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        self.server.seen.append(request)
        if not (reply := self.server.answer(request)):
            return
        status, body, extra = (*reply, {})[:3]
        data, kind = (body, "text/html") if isinstance(body, bytes) else (json.dumps(body).encode(), "application/json")
        self.send_response(status)
        for name, value in ({"content-type": kind, "content-length": len(data)} | extra).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
