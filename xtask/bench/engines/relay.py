"""everruns sends a tool's text as a JSON string, which the scripted model refuses. This relay takes the quotes off."""

import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def unquoted(body: bytes) -> bytes:
    request = json.loads(body)
    for message in request["messages"]:
        if message["role"] == "tool":
            message["content"] = json.loads(message["content"])
    return json.dumps(request).encode()


@contextmanager
def relaying(model_url: str) -> Iterator[str]:
    """Gives the URL to use in place of `model_url`."""
    model = urlsplit(model_url)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            # An agent is killed when its sample is over.
            with closing(HTTPConnection(model.netloc)) as self.upstream, suppress(ConnectionError):
                super().handle()

        def do_POST(self) -> None:
            self.upstream.request("POST", self.path, unquoted(self.rfile.read(int(self.headers["Content-Length"]))))
            response = self.upstream.getresponse()
            body = response.read()
            self.send_response_only(response.status)
            self.send_header("Content-Type", response.headers["Content-Type"])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{model.path}"
        finally:
            server.shutdown()
