"""A mock search engine on loopback, with the reply shapes of OpenSearch and Solr."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

COMPLETE = {"timed_out": False, "_shards": {"total": 2, "successful": 2, "failed": 0}}


class Search(NamedTuple):
    """One received search. In `_msearch`, `params` includes the metadata line."""

    path: str
    params: dict[str, list[str]]
    body: Any
    authorization: str | None


class MockEngine(ThreadingHTTPServer):
    """Records `searches`, and replies to each with `respond(search)`."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), SearchHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.searches = []
        self.respond = lambda search: build_hits(["hit"])

    def handle_error(self, *_):  # the client has disconnected
        pass


class SearchHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        url = urlsplit(self.path)
        content = self.rfile.read(int(self.headers["Content-Length"] or 0))
        lines = [json.loads(line) for line in content.splitlines()]

        def run_search(metadata, body):
            params = parse_qs(url.query) | {name: [value] for name, value in metadata.items()}
            search = Search(url.path, params, body, self.headers["Authorization"])
            self.server.searches.append(search)
            return self.server.respond(search)

        if url.path.endswith("/_msearch"):
            reply = {"responses": list(map(run_search, lines[::2], lines[1::2], strict=True))}
        else:
            reply = run_search({}, lines[0] if lines else None)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


def build_hits(items):
    return COMPLETE | {"hits": {"max_score": 1.0, "hits": [{"_id": item} for item in items]}}


def build_docs(items, **header):
    docs = [{"id": item} for item in items]
    return {"responseHeader": {"status": 0, **header}, "response": {"docs": docs}}
