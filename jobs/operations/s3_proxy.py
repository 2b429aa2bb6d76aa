"""An S3 server on loopback behind a proxy that fails as real object stores do."""

import http.client
import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from moto.server import ThreadedMotoServer

REFUSALS = {
    "busy": (503, "ServiceUnavailable"),
    "conflict": (409, "ConditionalRequestConflict"),
    "expired": (400, "ExpiredToken"),
    "denied": (403, "AccessDenied"),
    "late error": (500, "InternalError"),
}
PASSING = ("busy", "conflict", "expired", "late error", "timeout", "lost reply", "cut reply")
"""With the last two and "late error", the store has done what was asked."""


class Proxy(ThreadingHTTPServer):
    """`fault(method, path, headers)` names what happens to a request; None lets it through."""

    request_queue_size = 128

    def __init__(self, upstream: tuple[str, int]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.direct_url = "http://{}:{}".format(*upstream)
        self.fault: Callable[..., str | None] = lambda *_: None
        self.silent_seconds = 20.0
        self.counts: Counter[str | None] = Counter()
        self.written: list[str] = []

    def fail_at_random(
        self, share: float, seed: int | str, kinds: tuple[str, ...] = PASSING
    ) -> None:
        draw = random.Random(seed)
        self.fault = lambda *_: draw.choice(kinds) if draw.random() < share else None

    def handle_error(self, *_: object) -> None:
        """A client that has hung up is no news."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def relay(self) -> None:
        body, proxy = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        fault = proxy.fault(self.command, unquote(self.path), self.headers)
        proxy.counts[fault] += 1
        if fault == "timeout":
            time.sleep(proxy.silent_seconds)
        elif fault not in REFUSALS or fault == "late error":
            status, headers, content = self._forward(body)
        if fault in REFUSALS:
            status, code = REFUSALS[fault]
            content = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            headers = {"Content-Length": str(len(content))}
        self.close_connection = fault in ("timeout", "lost reply", "cut reply")
        if fault not in ("timeout", "lost reply"):
            self.send_response_only(status)
            for name, value in headers.items():
                if name.lower() != "connection":
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content[: len(content) // 2 if fault == "cut reply" else None])

    def _forward(self, body: bytes) -> tuple[int, dict[str, str], bytes]:
        if self.command not in ("GET", "HEAD"):
            self.server.written.append(unquote(self.path.partition("?")[0]))
        headers = {name: text for name, text in self.headers.items() if name.lower() != "expect"}
        connection = http.client.HTTPConnection(*self.server.upstream)
        try:
            connection.request(self.command, self.path, body, headers)
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()
        finally:
            connection.close()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def proxy_to(upstream: tuple[str, int]) -> Iterator[Proxy]:
    with Proxy(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


@contextmanager
def proxied_s3() -> Iterator[Proxy]:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    store = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    store.start()
    try:
        with proxy_to(store.get_host_and_port()) as proxy:
            yield proxy
    finally:
        store.stop()


def environment(url: str) -> dict[str, str]:
    """The variables under which no request can go anywhere but to `url`."""
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "testing")
    direct = dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
    rest = {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    return keys | direct | rest | {"AWS_ENDPOINT_URL": url}
