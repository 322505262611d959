"""Services to put under load. Run as a script, it serves them on loopback and prints its port."""

import asyncio
import random
import socket
from collections import defaultdict

from aiohttp import web

request_log = defaultdict(list)  # by the `service_name` of a request's query string
free_at = defaultdict(float)
cached_queries = defaultdict(set)
rngs = defaultdict(lambda: random.Random(1))


async def handle_request(request):
    options, now = request.query, asyncio.get_running_loop().time()
    name = options.get("service_name", "")
    body = await request.json() if request.can_read_body else None
    request_log[name].append([now, options.get("q"), body, request.headers.get("Authorization")])
    count = len(request_log[name])
    if "service_rate" in options:  # a single-server FIFO queue with exponential service times
        free_at[name] = max(now, free_at[name]) + rngs[name].expovariate(
            float(options["service_rate"])
        )
    if "uncached_ms" in options and options["q"] not in cached_queries[name]:
        cached_queries[name].add(options["q"])
        await asyncio.sleep(float(options["uncached_ms"]) / 1_000)
    if count == int(options.get("stalls_at", 0)):
        free_at[name] = now + 1
    await asyncio.sleep(max(free_at[name] - now, 0) + float(options.get("ms", 0)) / 1_000)
    if count % int(options.get("failure_period", 10**9)) == 0:
        if options["failure_mode"] == "hang":
            await asyncio.sleep(60)
        elif options["failure_mode"] == "hang up":
            request.transport.close()
        elif options["failure_mode"] == "echo":
            return web.json_response({"denied": request.headers["Authorization"]})
        elif options["failure_mode"] == "nothing":
            return web.json_response([])
        return web.Response(status=503)
    return web.json_response(list(options.get("items", "abcd")))


async def get_request_log(request):
    return web.json_response(request_log[request.query["service_name"]])


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(
        [web.get("/requests", get_request_log), web.route("*", "/{name}", handle_request)]
    )
    listener = socket.create_server(("127.0.0.1", 0), backlog=1_024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, handler_cancellation=True)
