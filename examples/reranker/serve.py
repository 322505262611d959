"""Serve BM25, or BM25 followed by a cross-encoder, on loopback. It prints its port when ready.

Usage: python serve.py bm25|reranker DOCUMENTS, a CSV with item_id and text.
"""

import socket
import sys

import bm25s
import polars as pl
from aiohttp import web

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
CANDIDATE_COUNT, MAX_TOKENS = 20, 128


def build_search_function(kind, documents):
    ids, texts = documents["item_id"].to_list(), documents["text"].fill_null("").to_list()
    index = bm25s.BM25()
    index.index(bm25s.tokenize(texts, stopwords="en", show_progress=False), show_progress=False)
    if kind == "reranker":
        import torch
        from sentence_transformers import CrossEncoder

        torch.set_num_threads(1)  # an instance is one core
        encoder = CrossEncoder(MODEL, max_length=MAX_TOKENS, device="cpu")

    def search(query):
        tokens = bm25s.tokenize(query, stopwords="en", return_ids=False, show_progress=False)
        rows = index.retrieve(tokens, k=min(CANDIDATE_COUNT, len(ids)), show_progress=False)[0][0]
        if kind == "reranker":
            rows = rows[(-encoder.predict([(query, texts[row]) for row in rows])).argsort()]
        return [ids[row] for row in rows]

    return search


def main(kind, path):
    search = build_search_function(kind, pl.read_csv(path, infer_schema=False))

    async def handle_request(request):  # it blocks, so requests queue as they would for one worker
        return web.json_response(search(request.query["q"]))

    app = web.Application()
    app.router.add_get("/", handle_request)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1_024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, handler_cancellation=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
