import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest


@pytest.fixture
def start_service():
    """Return a function that serves `handle(fields) -> (status, body[, headers])` on loopback."""
    servers = []

    def start_server(handle, received=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_reply({k: v[0] for k, v in parse_qs(urlsplit(self.path).query).items()})

            def do_POST(self):
                self.send_reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

            def do_CONNECT(self):
                self.send_reply({})

            def send_reply(self, fields):
                if received is not None:
                    received.append((self.requestline, dict(self.headers)))
                status, body, *headers = handle({**fields, "key": self.headers["X-Key"]})
                self.send_response(status)
                for name, value in dict(*headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

            def handle_error(self, *_):  # the client has timed out
                pass

        servers.append(server := Server(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()
