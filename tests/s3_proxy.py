"""A proxy in front of an S3 server, which makes the faults of a real one."""

import http.client
import math
import random
import re
import select
import socket
import struct
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

#: The status, code and message of each fault that is an answer, as Amazon's S3 gives them.
ANSWERS = {
    "500": (500, "InternalError", "We encountered an internal error. Please try again."),
    "502": (502, None, "Bad Gateway"),  # a load balancer's, which is no XML
    "503": (503, "SlowDown", "Please reduce your request rate."),
    "504": (504, None, "Gateway Time-out"),
    "429": (429, "TooManyRequests", "Reduce your concurrent request rate for the same object."),
    "full": (507, "InsufficientStorage", "The server has no room left."),
    "denied": (403, "AccessDenied", "Access Denied"),
    "expired": (400, "ExpiredToken", "The provided token has expired."),
}


@dataclass
class Fault:
    """What befalls a `share` of the requests that match, at most `times` times.

    `kind` is one of `ANSWERS`, or else:
      reset      the connection is dropped
      silent     the request is taken and never answered
      lost       the request is carried out, and the connection dropped
      halved     the answer breaks off in its middle
      slow       the answer comes after `seconds`
      throttled  a key takes one write or delete a second, and further ones get 429

    `pattern` is searched for in "METHOD /bucket/key?query SESSION_TOKEN".
    """

    kind: str
    pattern: str = ""
    share: float = 1.0
    times: float = math.inf
    seconds: float = 0.0


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host, port, upstream_port):
        super().__init__((host, port), _Handler)
        self.upstream_port, self.faults = upstream_port, []
        #: Each request's line, and the kind of its fault or None.
        self.seen = []
        self.written_at, self.random, self.lock = {}, random.Random(0), threading.Lock()

    def fault_for(self, method, path, token):
        line = f"{method} {unquote(path)} {token}".strip()
        with self.lock:
            fitting = (f for f in self.faults if f.times > 0 and re.search(f.pattern, line))
            fault = next((f for f in fitting if self.random.random() < f.share), None)
            if fault and fault.kind == "throttled":
                fault = Fault("429") if method in ("PUT", "DELETE") and self._is_too_soon(path) else None
            if fault:
                fault.times -= 1
            self.seen.append((line, fault and fault.kind))
        return fault

    def _is_too_soon(self, path):
        if time.monotonic() - self.written_at.get(path, -math.inf) < 1:
            return True
        self.written_at[path] = time.monotonic()
        return False

    def handle_error(self, request, client_address):
        """A client may be killed in the middle of a request."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        self.close_connection = True
        body = self._body()
        fault = self.server.fault_for(self.command, self.path, self.headers.get("x-amz-security-token", ""))
        kind = fault and fault.kind
        if kind in ANSWERS:
            status, code, message = ANSWERS[kind]
            text = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>" if code else message
            return self._answer(status, {"Content-Length": len(text)}, text.encode())
        if kind == "silent":
            while fault in self.server.faults and not select.select([self.connection], [], [], 0.1)[0]:
                pass
        if kind in ("silent", "reset"):
            return self._drop()
        if kind == "slow":
            time.sleep(fault.seconds)
        status, headers, content = self._forward(body)
        if kind == "lost":
            return self._drop()
        self._answer(status, headers, content[: len(content) // 2] if kind == "halved" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    def _body(self):
        if self.headers.get("Transfer-Encoding") == "chunked":
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:size])
            self.rfile.readline()
            return b"".join(chunks)
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionError
        return body

    def _forward(self, body):
        passed = {name: v for name, v in self.headers.items() if name.lower() not in ("expect", "transfer-encoding")}
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        try:
            upstream.request(self.command, self.path, body, passed)
            answer = upstream.getresponse()
            content = answer.read()
        finally:
            upstream.close()
        headers = {k: v for k, v in answer.getheaders() if k.lower() not in ("connection", "transfer-encoding")}
        return answer.status, {"Content-Length": len(content)} | headers, content

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def _drop(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
